# LLaMA's blocks, at GPT-2 small's size: RMS norm, rotary positions, SwiGLU, no biases.
model:
  architecture: decoder
  layers: 12
  width: 768
  heads: 12
  feedforward_width: 2048
  context: 2046
  activation: swiglu
  norm: rms
  bias: false
  norm_eps: 1.0e-6
training:
  batch_tokens: 16384
  learning_rate: 0.0004
  warmup_steps: 2000
