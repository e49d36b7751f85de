from pathlib import Path

import pytest
import report
from jobs.harness import SEED

TIMES, MEMORY = {}, {}


def pytest_addoption(parser):
    parser.addoption(
        "--publish", type=Path, help="the docs folder whose table and chart to rewrite"
    )


@pytest.fixture
def record_time():
    return lambda job, who, seconds: TIMES.setdefault(job.name, (job, {}))[1].update({who: seconds})


@pytest.fixture
def record_memory():
    return MEMORY.__setitem__


def pytest_terminal_summary(terminalreporter, config, exitstatus):
    rows = report.rows(TIMES.values())
    terminalreporter.write_line(report.describe(rows, MEMORY, SEED))
    if (docs := config.getoption("publish")) and exitstatus == 0:
        report.publish(rows, MEMORY, SEED, docs)
