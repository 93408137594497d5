"""A run's report: one web page that says how good the model is, and how sure we can be of that."""

from isthmus.report.findings import Findings
from isthmus.report.page import render_report

__all__ = ["Findings", "render_report"]
