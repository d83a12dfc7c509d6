"""Letters, files and tokens. Nothing here needs torch."""
