# BART base's blocks: learned positions, post-norm, and a decoder that rewrites the whole sequence.
model:
  architecture: encoder-decoder
  denoising: infilling
  layers: 6
  width: 768
  heads: 12
  feedforward_width: 3072
  context: 1022
  positions: learned
  norm_place: after
  input_norm: true
  tied_embeddings: true
  dropout: 0.1
training:
  batch_tokens: 16384
  learning_rate: 0.0002
  warmup_steps: 4000
