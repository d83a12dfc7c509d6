# With well under a minute to train, a narrow model that takes many steps does best.
model:
  layers: 2
  width: 32
  heads: 1
  feedforward_width: 96
  convolution_size: 13
  context: 384
training:
  batch_tokens: 2048
  learning_rate: 0.01
