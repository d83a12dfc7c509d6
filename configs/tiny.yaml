# For an hour on a laptop.
model:
  layers: 3
  width: 128
  heads: 4
  feedforward_width: 256
  activation: swiglu
  convolution_size: 13
  context: 512
training:
  batch_tokens: 4096
  optimizer: muon
  learning_rate: 0.005
  weight_decay: 0.1
  masked_share: 0.3
