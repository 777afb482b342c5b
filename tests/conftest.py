"""Settings for the whole suite."""

import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Many tests start a Python process, which would otherwise compile antmoot again each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

if "PYTEST_XDIST_WORKER" in os.environ:
    # Compute threads spin at barriers, which is very slow when another worker has one of their cores.
    os.environ.update(OMP_THREAD_LIMIT="1", OMP_NUM_THREADS="1")


def pytest_addoption(parser):
    parser.addoption(
        "--require-extras", action="store_true", help="Fail a test that skips because an extra is missing."
    )


def is_skipped_for_extra(report):
    return report.skipped and "] extra" in str(report.longrepr)


def fail_if_skipped_for_extra(report, config):
    if config.getoption("--require-extras") and is_skipped_for_extra(report):
        report.outcome, report.longrepr = "failed", f"--require-extras: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped_for_extra((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped_for_extra((yield), item.config)


def pytest_terminal_summary(terminalreporter, config):
    """List the tests that were skipped for a missing extra, in a file that `pytest @FILE` runs."""
    if hasattr(config, "cache"):
        reports = filter(is_skipped_for_extra, terminalreporter.getreports("skipped"))
        lines = sorted({f"{report.nodeid}\n" for report in reports})
        (config.cache.mkdir("extras") / "skipped.txt").write_text("".join(lines), "utf-8")
