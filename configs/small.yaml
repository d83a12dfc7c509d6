# For a day on a CPU, or minutes on a GPU.
model:
  layers: 6
  width: 256
  heads: 4
  feedforward_width: 704
  activation: swiglu
  convolution_size: 13
  context: 512
training:
  batch_tokens: 8192
  optimizer: muon
  learning_rate: 0.002
  weight_decay: 0.1
  masked_share: 0.3
  warmup_steps: 200
