# ESM-2 8M's blocks, with new weights. To start from its trained ones, use --from esm2-8m.
model:
  layers: 6
  width: 320
  heads: 20
  feedforward_width: 1280
  context: 1022
  head: dense
  tied_embeddings: true
  token_dropout: 0.12
training:
  batch_tokens: 16384
  learning_rate: 0.0004
  warmup_steps: 2000
