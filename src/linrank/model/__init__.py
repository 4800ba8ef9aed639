"""A trained model as plain data: its weights, its encoding, its catalogues and its file."""
