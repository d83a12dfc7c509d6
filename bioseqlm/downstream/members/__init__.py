"""The parts of a predictor. A member reads features from sequences, and its head turns them into outputs."""
