"""Pretraining presets. They are installed as `bioseqlm.configs`."""
