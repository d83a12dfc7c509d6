# GPT-2 small's blocks: a pre-norm decoder with learned positions.
model:
  architecture: decoder
  layers: 12
  width: 768
  heads: 12
  feedforward_width: 3072
  context: 1022
  positions: learned
  activation: gelu-tanh
  tied_embeddings: true
  dropout: 0.1
training:
  batch_tokens: 16384
  learning_rate: 0.0004
  warmup_steps: 2000
