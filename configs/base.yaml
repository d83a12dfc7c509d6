# For hours on a GPU.
model:
  layers: 12
  width: 768
  heads: 12
  feedforward_width: 2048
  activation: swiglu
  convolution_size: 13
  context: 1024
training:
  batch_tokens: 16384
  optimizer: adamw
  learning_rate: 0.0004
  weight_decay: 0.1
  masked_share: 0.3
  warmup_steps: 1000
