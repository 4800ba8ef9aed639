"""How good predictions are. NumPy only, so that evaluating does not import scikit-learn."""
