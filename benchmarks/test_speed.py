"""Times every job of jobs/. conftest.py prints the ratios."""

import functools
import time

import chart
import numpy as np
import pytest
from jobs.harness import JOBS, Timed

SECONDS_EACH, MOST_ROUNDS = 1.5, 2000
FEWEST_COMPARED = 5
# Relative to an output's typical size. These two peers do not scale each training set by itself,
# and LassoCV stops at its default duality gap.
TOLERANCE, LOOSER = 1e-6, {"LassoCV": 2e-3}
LOOSER |= {"glmnet": 2e-3, "enet_path": 1e-2, "cv.glmnet": 1e-2}  # at their default tolerances


@functools.lru_cache(maxsize=1)
def calls_of(index):
    calls = JOBS[index].build()
    return calls, calls["lmfast"]()


def output(result, name):
    value = (result.answer if isinstance(result, Timed) else result)[name]
    return np.asarray(value() if callable(value) else value, float)


def check_agreement(ours, theirs, tolerance=TOLERANCE):
    """Every output of theirs must be one of ours, finite, and of the same shape."""
    compared = 0
    for name in theirs.answer if isinstance(theirs, Timed) else theirs:
        actual, expected = output(ours, name), output(theirs, name)
        assert actual.shape == expected.shape, name
        assert expected.size, f"{name} is empty"
        assert np.isfinite(expected).all(), f"{name} is not finite"
        floor = tolerance * np.median(abs(expected)) + 1e-14
        np.testing.assert_allclose(actual, expected, tolerance, floor, err_msg=name)
        compared += np.count_nonzero(expected)
    assert compared >= FEWEST_COMPARED, "the check compares next to nothing"


@pytest.mark.parametrize(
    "theirs",
    [
        {},
        {"sum": 15.0},
        {"none": [], "coef": [1, 2, 3, 4, 5]},
        {"zeros": np.zeros(9)},
        {"gaps": np.full(9, np.nan)},
        {"coef": [[1, 2, 3, 4, 5]]},
        {"coef": lambda: [1, 2, 3, 4, 5.001]},
    ],
)
def test_an_empty_or_false_agreement_fails(theirs):
    ours = {
        "coef": [1, 2, 3, 4, 5],
        "sum": 15.0,
        "none": [],
        "zeros": np.zeros(9),
        "gaps": np.full(9, np.nan),
    }
    with pytest.raises(AssertionError):
        check_agreement(ours, theirs)


def test_the_charts_jobs_are_timed():
    assert chart.SHOWN.keys() <= {job.name for job in JOBS if "statsmodels" in job.targets}


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize(
    ("index", "who"),
    [
        pytest.param(i, who, id=f"{job.name}: {who}")
        for i, job in enumerate(JOBS)
        for who in ("lmfast", *job.targets)
    ],
)
def test_speed(benchmark, record_time, index, who):
    calls, ours = calls_of(index)
    time.sleep(0.3)  # OpenBLAS's threads spin after a call
    start = time.perf_counter()
    first = calls[who]()
    took = time.perf_counter() - start
    if who != "lmfast":
        check_agreement(ours, first, LOOSER.get(who, TOLERANCE))
    elif "reference" in calls or not JOBS[index].targets:
        check_agreement(first, calls["reference"]())

    results = [first] if isinstance(first, Timed) else []
    call = (lambda: results.append(calls[who]())) if results else calls[who]
    rounds = int(np.clip(SECONDS_EACH / took, 2, MOST_ROUNDS))
    benchmark.pedantic(call if took < 10 else lambda: None, rounds=rounds)
    seconds = (
        min(result.seconds for result in results)
        if results
        else benchmark.stats["min"]
        if took < 10
        else took
    )
    record_time(JOBS[index], who, seconds)
