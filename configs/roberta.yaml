# RoBERTa base: BERT's blocks, with larger batches at a higher rate.
model:
  layers: 12
  width: 768
  heads: 12
  feedforward_width: 3072
  context: 510
  positions: learned
  norm_place: after
  input_norm: true
  head: dense
  tied_embeddings: true
  dropout: 0.1
training:
  batch_tokens: 32768
  learning_rate: 0.0003
  warmup_steps: 10000
