# For hours on a CPU, or minutes on a GPU.
model:
  layers: 6
  width: 256
  heads: 4
  feedforward_width: 1024
  convolution_size: 7
  context: 512
training:
  batch_tokens: 8192
  learning_rate: 0.001
  warmup_steps: 200
