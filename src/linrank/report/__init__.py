"""Self-contained HTML pages about a model, or about two. They need the ``plot`` extra."""

from linrank.report.page import write_comparison, write_report

__all__ = ["write_comparison", "write_report"]
