"""The whole job in a few minutes, on a bundled piece of a real genome."""
