# For hours on a GPU.
model:
  layers: 12
  width: 768
  heads: 12
  feedforward_width: 3072
  convolution_size: 7
  context: 1024
training:
  batch_tokens: 16384
  learning_rate: 0.0004
  warmup_steps: 1000
