"""A plugin for pytest, with which check_gpu.py skips what needs a package or an MPI library that is not installed."""

import re

import pytest

ESSENTIAL = ("xpnn", "tests", "cupy", "numpy")


def what_is_missing(error):
    """The reason to skip, if the error or one of its causes gives any."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name and error.name.partition(".")[0] not in ESSENTIAL:
            return f"needs {error.name}"
        if isinstance(error, ImportError | RuntimeError) and re.search("libmpi|cannot load MPI library", str(error)):
            return "needs an MPI library"
        error = error.__cause__
    return None


def skip_if_missing(report, call, node):
    reason = what_is_missing(call.excinfo.value) if report.failed and call and call.excinfo else None
    if reason:
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"Skipped: {reason}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return skip_if_missing(report, getattr(report, "call", None), collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return skip_if_missing((yield), call, item)
