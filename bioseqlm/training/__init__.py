"""Training on Lightning: one loop, which an objective tells what to learn."""
