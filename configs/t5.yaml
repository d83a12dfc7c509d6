# T5 small's blocks: a bias by distance, RMS norm, and hidden spans marked by sentinels.
model:
  architecture: encoder-decoder
  denoising: sentinels
  layers: 6
  width: 512
  heads: 8
  feedforward_width: 2048
  context: 510
  positions: distance-bias
  activation: relu
  norm: rms
  bias: false
  norm_eps: 1.0e-6
  tied_embeddings: true
  dropout: 0.1
training:
  batch_tokens: 16384
  learning_rate: 0.0005
  warmup_steps: 2000
