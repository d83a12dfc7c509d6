"""Transformer building blocks over packed, padding-free batches."""
