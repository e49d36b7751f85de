"""Time and memory grow no faster than the job needs. Work is counted, never timed."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import close, regression, unwarned

import lmfast
from lmfast.core import _lmcore, memory
from lmfast.data.design import Design
from lmfast.methods import subsets


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def calls_to(monkeypatch):
    def record(owner, name):
        function, seen = getattr(owner, name), []
        monkeypatch.setattr(owner, name, lambda *given: seen.append(given) or function(*given))
        return seen

    return record


@pytest.mark.parametrize(
    "use",
    [
        lambda X, y: str(lmfast.cp_sweep(X, y).table()),
        lambda X, y: str(lmfast.cp_sweep(X, y)),
        lambda X, y: lmfast.cp_sweep(X, y).at(150).predict(X),
        lambda X, y: lmfast.cp_sweep(X, np.c_[y, -y]).at(150).terms,
        lambda X, y: lmfast.cp_sweep(X, y, cv=3),
        lambda X, y: lmfast.ols(X, y).dfbetas(X, y),
        lambda X, y: lmfast.ols(X, np.c_[y, -y], cov="HC1").stderr,
    ],
)
def test_wide_data_take_no_square_of_their_columns(rng, use):
    X, y = rng.standard_normal((50, 6000)), rng.standard_normal(50)
    with unwarned():
        assert peak_bytes(lambda: use(X, y)) < 20 * X.nbytes


def test_a_formula_that_is_too_large_is_refused_before_its_columns_are_made(rng):
    frame = pd.DataFrame(rng.integers(100, size=(5000, 4)), columns=[*"abcy"])

    def refuse():
        with pytest.raises(lmfast.TooLargeError, match="999,999 columns"):
            lmfast.ols("y ~ C(a) * C(b) * C(c)", data=frame)

    lmfast.ols("y ~ C(a)", data=frame)  # imports formulaic
    assert peak_bytes(refuse) < 5e6


def test_threads_are_given_up_before_memory_runs_out(rng, monkeypatch, calls_to):
    X, y = regression(rng, 600 * (_lmcore.SQUAT_ASPECT + 1), 600)
    passes, square = calls_to(_lmcore, "accumulate"), 8 * 601**2
    monkeypatch.setattr(memory, "memory_limit", lambda: 9 * square)
    lmfast.accumulate(X, y, threads=16)
    assert passes[0][0].threads == 3


def test_one_thread_is_one_in_every_merge(rng, calls_to):
    X, y = regression(rng, 600, 3)
    merges = calls_to(_lmcore, "merge")
    lmfast.ols(zip(np.split(X, 6), np.split(y, 6), strict=True), threads=1)
    lmfast.pcr(X, y, cv=4, threads=1)
    sum(lmfast.accumulate(X, y, by=y > 2, threads=1) for _ in range(3)).table()
    assert {arguments[-1] for arguments in merges} == {1}


def test_a_long_sum_of_groups_copies_each_a_few_times(rng, calls_to):
    X, y = regression(rng, 256 * 12, 2)
    keys = np.arange(len(y)) // 5
    parts = zip(*(np.split(values, 256) for values in (X, y, keys)), strict=True)
    merges = calls_to(_lmcore, "merge")
    total = sum(lmfast.accumulate(a, b, by=by) for a, b, by in parts)
    close(total.sxy, lmfast.accumulate(X, y, by=keys).sxy)
    assert sum(arguments[2].members for arguments in merges) < 16 * len(total)


def test_terms_look_their_columns_up_in_one_index(rng, calls_to):
    searches = calls_to(Design, "_find_among")
    terms = {f"t{j}": [2 * j, 2 * j + 1] for j in range(100)}
    lmfast.accumulate(*regression(rng, 9, 200), terms=terms)
    assert len({id(index) for *_, index in searches}) == 1


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_type_2_refits_nothing(rng, calls_to, cov):
    names = [f"{name}{j}" for j in range(10) for name in ("a", "b", f"a{j}:b")]
    X, y = regression(rng, 90, 30)
    fit = lmfast.ols(X, y, terms={name: [j] for j, name in enumerate(names)}, cov=cov)
    solves = calls_to(_lmcore, "solve")
    fit.anova(2)
    assert len(solves) <= 1


def test_all_of_a_calls_searches_share_its_time_limit(rng, calls_to, monkeypatch):
    X, y = regression(rng, 60, 8)
    searches, now = calls_to(_lmcore, "best_subsets"), [0.0]
    monkeypatch.setattr(subsets.time, "perf_counter", lambda: now[0] + 2.0 * len(searches))
    lmfast.best_subsets(X, y, cv=4, time_limit=10)
    close([arguments[3] for arguments in searches], [2] * 5)
    searches.clear()
    with unwarned(), pytest.raises(ValueError, match="too short even for stepwise"):
        lmfast.best_subsets(X, y, cv=4, time_limit=4)


@pytest.mark.parametrize("method", [lmfast.ridge, lmfast.pcr, lmfast.pls])
@pytest.mark.parametrize("gaps", [None, "predictor", "every response"])
def test_wide_responses_with_the_same_rows_share_their_root(rng, method, gaps):
    X, Y = rng.standard_normal((30, 2000)), rng.standard_normal((30, 3))
    options = {"penalties": [100, 1]} if method is lmfast.ridge else {"max_size": 2}
    options |= {"cv": np.arange(30) % 3, "missing": "drop"}
    if gaps == "predictor":
        X[5, 0] = Y[5, 1] = np.nan
    elif gaps:
        Y[5] = np.nan

    def held_out(y):
        return method(X, y, **options).select("cv").held_out(X, y)

    close(held_out(Y)[:, 2], held_out(Y[:, 2]))
    assert peak_bytes(lambda: held_out(Y)) < 20 * X.nbytes
