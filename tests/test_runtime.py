"""Threads, processes, interruption and memory."""

import concurrent.futures
import gc
import io
import os
import sys

import numpy as np
import pytest
import threadpoolctl
from helpers import conditioned, regression, run_python

import lmfast

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals or /proc")


def test_the_same_bits_at_any_thread_count(rng):
    X, y = regression(rng, 90_000, 9)
    hard = conditioned(rng, 90_000, 9, 1e8)
    Y = rng.standard_normal((500, 3000))
    g = rng.integers(900, size=90_000)
    calls = [
        lambda **t: lmfast.ols(X, y, **t).vcov,
        lambda **t: lmfast.ols(hard, y, weights=g + 1, **t).coef,
        lambda **t: lmfast.ols(X * 1e200, y, **t).coef,
        lambda **t: lmfast.ols(X, y, cov="HC3", **t).vcov,
        lambda **t: lmfast.ols(X, y, cov="cluster", clusters=g, **t).vcov,
        lambda **t: lmfast.ols(X, y, cov="HAC", **t).vcov,
        lambda **t: lmfast.ols(X, y, by=g, **t).stderr,
        lambda **t: lmfast.ols(X[:500], Y, **t).stderr,
        lambda **t: lmfast.rolling(X, y, window=40, **t).coef,
        lambda **t: lmfast.pls(Y, y[:500], max_size=3, **t).coef,
        lambda **t: lmfast.ridge(X, y, cv="loo", penalties=[9], **t).cv_mse,
    ]
    for call in calls:
        assert call(threads=1).tobytes() == call(threads=2).tobytes() == call(threads=7).tobytes()


def test_calls_from_many_python_threads(rng):
    X, y = regression(rng, 60_000, 8)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = set(pool.map(lambda _: lmfast.ols(X, y).stderr.tobytes(), range(64)))
    assert found == {lmfast.ols(X, y).stderr.tobytes()}


@on_linux
def test_a_fit_after_a_fork():
    assert (
        run_python("""
        import os, numpy as np, lmfast
        X = np.random.default_rng(0).standard_normal((200_000, 9))
        coef = lmfast.ols(X[:, 1:], X[:, 0], threads=2).coef
        if not os.fork():
            os._exit(int((lmfast.ols(X[:, 1:], X[:, 0], threads=2).coef != coef).any()))
        print(os.wait()[1])
    """)
        == "0"
    )


@on_linux
@pytest.mark.heavy
@pytest.mark.parametrize(
    "call",
    [
        "ols(*[np.broadcast_to(X[0, :20], (10**12, 20)), np.broadcast_to(1.0, 10**12)])",
        "best_subsets(X.cumsum(1), y)",
        "best_subsets(X, y, terms={f't{i}': [2 * i, 2 * i + 1] for i in range(60)})",
        "estimator_mse(X, X[0], 1.0, method='lasso', replicates=10**9)",
    ],
)
def test_ctrl_c_ends_work_that_would_take_days(call):
    assert (
        run_python(f"""
        import signal, numpy as np, lmfast
        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((300, 120)), rng.standard_normal(300)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            lmfast.{call}
        except KeyboardInterrupt:
            print("stopped")
    """)
        == "stopped"
    )


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(rng, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(lmfast.runtime.Progress, "DELAY", 0)
    with pytest.warns(lmfast.SelectionWarning):
        lmfast.best_subsets(
            rng.standard_normal((200, 120)), rng.standard_normal(200), time_limit=0.5
        )
    assert ("searching subsets" in stream.getvalue()) == terminal


def test_the_default_number_of_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert lmfast.info()["threads"] == 5
    with threadpoolctl.threadpool_limits(3):
        assert lmfast.info()["threads"] == 3
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert 1 <= lmfast.info()["threads"] <= os.cpu_count()


def test_the_kernel_can_be_forced():
    assert (
        run_python("import lmfast; print(lmfast.info()['kernel'])", LMFAST_KERNEL="baseline")
        == "baseline"
    )
    with pytest.raises(AssertionError, match="LMFAST_KERNEL must be one of"):
        run_python("import lmfast", LMFAST_KERNEL="sse9")


def test_import_loads_no_heavy_package():
    loaded = run_python("import sys, lmfast; print(*sys.modules)").split()
    assert not {"scipy", "narwhals", "tabulate", "tqdm", "pandas", "matplotlib"}.intersection(
        loaded
    )


def resident_bytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@on_linux
@pytest.mark.heavy
def test_100_000_calls_leak_nothing(rng):
    X, y = regression(rng, 40, 3)
    gappy, g = np.where(X[7, 1] == X, np.nan, X), np.arange(40) % 3

    def refused():
        with pytest.raises(ValueError, match="missing"):
            lmfast.ols(gappy, y)

    calls = [
        lambda: lmfast.ols(X, y).pvalues,
        lambda: lmfast.ols(X, y, by=g).coef,
        lambda: lmfast.ols(X, y, cov="HC1").predict(X),
        refused,
        lambda: lmfast.lasso(X, y),
        lambda: lmfast.pls(X, y),
        lambda: lmfast.best_subsets(X, y),
        lambda: lmfast.stepwise(X, y),
        lambda: lmfast.rolling(X, y, window=9),
        lambda: lmfast.screen(X, y),
    ]
    marks = []
    for rounds in 500, 10_000:
        for call in calls * rounds:
            call()
        marks.append((resident_bytes(), sys.getrefcount(X), sys.getallocatedblocks()))
    assert (np.subtract(marks[1], marks[0]) < [1_000_000, 1, 2000]).all()
