"""Language models made of the shared blocks, and where their weights come from."""
