# For minutes on a laptop.
model:
  layers: 3
  width: 48
  heads: 1
  feedforward_width: 96
  activation: swiglu
  convolution_size: 13
  context: 512
training:
  batch_tokens: 2048
  optimizer: muon
  learning_rate: 0.015
  weight_decay: 0.1
  masked_share: 0.3
