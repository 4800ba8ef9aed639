"""Measuring a model on labelled rows, and putting the results into words."""
