# For minutes on a laptop.
model:
  layers: 3
  width: 128
  heads: 4
  feedforward_width: 384
  convolution_size: 7
  context: 256
training:
  batch_tokens: 4096
  optimizer: muon
  learning_rate: 0.003
