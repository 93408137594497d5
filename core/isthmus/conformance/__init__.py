"""Proves that a backend or a model meets the spec. `isthmus.conformance.testing` does so from pytest."""

from isthmus.conformance.judge import ConformanceError
from isthmus.conformance.report import Report, Result
from isthmus.conformance.suite import check_model, conform

__all__ = ["ConformanceError", "Report", "Result", "check_model", "conform"]
