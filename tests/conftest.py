"""pytest hooks for CI, which has every dependency, so that a skipped test is a coverage gap."""

from pathlib import Path

import pytest

#: The ID prefixes of the only tests that may skip in CI, with what each requires.
ALLOWED_SKIPS = {"tests/test_cuda.py": "a CUDA GPU"}
#: These run first, so that the workers finish at about the same time.
SLOWEST_TESTS = (
    "tests/test_docs.py",
    "tests/onnx_check",
    "tests/training",
    "tests/inference/test_ray.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOWEST_TESTS))


def pytest_addoption(parser):
    parser.addoption(
        "--fail-on-skip", action="store_true", help="fail each skip that isn't in ALLOWED_SKIPS"
    )
    parser.addoption("--outcomes", type=Path, help="write each test's outcome and ID to this file")


def fail_unexpected_skip(report, config):
    is_allowed = report.nodeid.startswith(tuple(ALLOWED_SKIPS))
    if report.skipped and config.getoption("--fail-on-skip") and not is_allowed:
        report.outcome = "failed"
        report.longrepr = f"This test may not skip in the full environment: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_unexpected_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_unexpected_skip((yield), collector.config)


def pytest_terminal_summary(terminalreporter, config):
    """Write the `--outcomes` file, with the worst outcome of each test's subtests and phases."""
    if path := config.getoption("--outcomes"):
        outcomes = {}
        reports = [report for group in terminalreporter.stats.values() for report in group]
        for outcome in ("passed", "skipped", "failed"):
            for report in reports:
                if getattr(report, "outcome", None) == outcome:
                    outcomes[report.nodeid] = outcome
        path.write_text("".join(f"{outcome} {name}\n" for name, outcome in outcomes.items()))
