"""One self-contained HTML page of evidence about a model. It needs the ``plot`` extra."""

from linrank.report.page import write_report

__all__ = ["write_report"]
