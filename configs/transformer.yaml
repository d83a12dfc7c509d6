# The original Transformer: 6 + 6 layers, post-norm, sinusoidal positions, ReLU.
model:
  architecture: encoder-decoder
  layers: 6
  width: 512
  heads: 8
  feedforward_width: 2048
  context: 510
  positions: sinusoidal
  activation: relu
  norm_place: after
  tied_embeddings: true
  scaled_embeddings: true
  dropout: 0.1
training:
  batch_tokens: 16384
  learning_rate: 0.0003
  warmup_steps: 4000
