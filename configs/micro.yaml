# For a few minutes on a laptop.
model:
  layers: 3
  width: 64
  heads: 2
  feedforward_width: 192
  convolution_size: 7
  context: 256
training:
  batch_tokens: 4096
  optimizer: muon
  learning_rate: 0.006
