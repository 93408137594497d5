"""The suite as pytest tests, for a backend's own repository."""

from collections.abc import Callable, Sequence

import pytest

from isthmus.conformance.judge import Check
from isthmus.conformance.suite import BackendChoice, run, select


def conformance_tests(
    backend: BackendChoice, device: str | None = None, *, only: Sequence[str] = ()
) -> Callable[[Check], None]:
    """A test for each check: `test_conformance = conformance_tests("mine")`. Unsupported ones are skipped."""

    @pytest.mark.parametrize("check", select(only), ids=lambda check: check.name)
    def test(check: Check) -> None:
        results = run(check, backend, device)
        if failures := [result.explain() for result in results if result.status == "failed"]:
            pytest.fail("\n\n".join(failures), pytrace=False)
        if reasons := [result.detail for result in results if result.status == "unsupported"]:
            pytest.skip(f"unsupported: {reasons[0]}")

    return test
