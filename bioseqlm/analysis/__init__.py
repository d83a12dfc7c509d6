"""Questions put to a trained model: what a variant does, what attends to what, and what lies near what."""
