# BERT base's blocks: learned positions and post-norm. Masks are drawn anew on each pass.
model:
  layers: 12
  width: 768
  heads: 12
  feedforward_width: 3072
  context: 510
  positions: learned
  norm_place: after
  input_norm: true
  head: dense
  tied_embeddings: true
  dropout: 0.1
  norm_eps: 1.0e-12
training:
  batch_tokens: 16384
  learning_rate: 0.0001
  warmup_steps: 10000
