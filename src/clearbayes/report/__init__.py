"""One self-contained page that shows what a task did."""

from clearbayes.report.page import render, write_index, write_report

__all__ = ["render", "write_index", "write_report"]
