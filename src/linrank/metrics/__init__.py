"""How good predictions are. NumPy only, so that evaluating does not import scikit-learn."""

from linrank.metrics.pointwise import METRICS, Metric, default_metric, summarize

__all__ = ["METRICS", "Metric", "default_metric", "summarize"]
