"""Running a trained model: embedding and evaluation, over one batching loop."""
