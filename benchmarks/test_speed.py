"""Times every job of jobs.py. conftest.py prints the ratios."""

import functools
import time

import numpy as np
import pytest
from jobs import JOBS, Timed

SECONDS_EACH, MOST_ROUNDS = 1.5, 2000


@functools.lru_cache(maxsize=1)
def calls_of(index):
    calls = JOBS[index].build()
    return calls, calls["lmfast"]()


def answer_of(result):
    return result.answer if isinstance(result, Timed) else result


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
    for theirs, our in zip(answer_of(first), answer_of(ours), strict=False):
        np.testing.assert_allclose(
            our, theirs, rtol=2e-3 if who in ("LassoCV", "dgeqrt") else 1e-5, atol=1e-7
        )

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
