format: bioseqlm-config
format_version: 1
model:
  layers: 1
  width: 8
  heads: 2
  feedforward_width: 8
  convolution_size: 3
  bias: true
  norm_eps: 1.0e-05
  rotary_base: 10000.0
  architecture: encoder
  context: 8
  head: linear
  tied_embeddings: false
  token_dropout: 0.0
training:
  batch_tokens: 128
  learning_rate: 0.02
  optimizer: muon
  weight_decay: 0.01
  warmup_steps: 50
  gradient_clip: 1.0
  max_steps: 30
  max_minutes: null
  max_epochs: null
preset: tiny
