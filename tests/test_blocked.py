"""Wide and nearly square data: factoring by blocks of columns."""

import sys
import tracemalloc

import numpy as np
import pytest
import test_accuracy as accuracy
from helpers import autoregressive, close, conditioned, run_python, with_ones

import lmfast
from lmfast.core import progress

# Householder, with a ragged last band; and the Gram matrix, where that is well conditioned.
SHAPES = [(150, 131), (330, 141)]


@pytest.mark.parametrize(("n", "p"), SHAPES)
@pytest.mark.parametrize(("condition", "noise"), [(1, 1), (12, 0.3), (12, 1e-8), (1e9, 1)])
def test_the_promise_holds(rng, n, p, condition, noise):
    X = conditioned(rng, n, p, condition)
    accuracy.check_promise(X, accuracy.response(rng, X, noise), rng)


@pytest.mark.parametrize(
    "trouble", [accuracy.offsets, accuracy.units, accuracy.outlier, accuracy.tiny_rare_values]
)
def test_the_promise_holds_for_awkward_columns(rng, trouble):
    X = rng.standard_normal((330, 141))
    y = accuracy.response(rng, X)
    accuracy.check_promise(trouble(rng, X), y, rng)


@pytest.mark.parametrize("correlation", [0.98, -1 + 1e-10])
@pytest.mark.parametrize("noise", [1, 1e-8])
def test_the_promise_holds_where_neighbours_correlate(rng, correlation, noise):
    X = autoregressive(rng, 330, 141, correlation)
    y = accuracy.response(rng, X, noise)
    accuracy.check_promise(accuracy.units(rng, X), y, rng)


@pytest.mark.parametrize("multiple", [1, 3, 0])
def test_a_multiple_of_a_correlated_neighbour_is_aliased(rng, multiple):
    X, y = autoregressive(rng, 1100, 300, 0.99), rng.standard_normal(1100)
    X[:, 9], X[:, 200] = multiple * X[:, 8], multiple * X[:, 199]
    with pytest.warns(lmfast.RankWarning):
        one, three = (lmfast.ols(X, y, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.coef, three.coef, equal_nan=True)
    rest = with_ones(np.delete(X, [9, 200], axis=1))
    close(np.delete(one.coef, [10, 201]), np.linalg.lstsq(rest, y, rcond=None)[0], 1e-8)


def test_the_promise_holds_for_uneven_weights(rng):
    X = rng.standard_normal((330, 141))
    accuracy.check_promise(X, accuracy.response(rng, X), rng, 10 ** rng.uniform(-6, 6, 330))


@pytest.mark.parametrize("p", [255, 256, 257, 700])
@pytest.mark.parametrize("noise", [100, 10, 1e-3, 0])
def test_the_response_rides_in_the_gram_matrix(rng, p, noise):
    """It ends a band, or starts one. Its residual is a pivot, or is measured once or twice."""
    X = rng.standard_normal((2 * p, p))
    basis = np.linalg.qr(with_ones(X))[0]
    errors, slopes = noise * rng.standard_normal(2 * p), rng.standard_normal(p)
    errors -= basis @ (basis.T @ errors)
    fit = lmfast.ols(X, X @ slopes + errors)
    assert abs(fit.coef[1:] - slopes).max() < 1e-11
    assert fit.rss == pytest.approx(errors @ errors, rel=1e-10, abs=0)


@pytest.mark.parametrize("power", [90, 120, -400])
def test_units_do_not_change_a_large_solution(rng, power):
    """In moderate units the root is solved where it lies, and in others a scaled copy is."""
    X, y = rng.standard_normal((200, 150)), rng.standard_normal(200)
    units = 2.0 ** (power * rng.integers(0, 2, 150))
    plain, scaled = lmfast.ols(X, y), lmfast.ols(X * units, y)
    close(scaled.coef[1:] * units, plain.coef[1:], 1e-11)
    close(scaled.stderr[1:] * units, plain.stderr[1:], 1e-11)


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
def test_large_groups_are_solved_in_turn(rng):
    """One member's root serves as its R, and the next needs room to leave a column out."""
    X, y, g = rng.standard_normal((600, 140)), rng.standard_normal(600), np.arange(600) // 200
    X[g == 1, 70] = X[g == 1, 3]
    batch = lmfast.ols(X, y, by=g, threads=1)
    for member in range(3):
        close(batch.coef[member], lmfast.ols(X[g == member], y[g == member]).coef, 1e-9)


@pytest.mark.parametrize("n", [200, 301, 340, 900])
@pytest.mark.parametrize("kind", ["sum", "constant"])
@pytest.mark.parametrize("place", [2, 150])
def test_aliased_columns_are_left_out_in_order(rng, n, kind, place):
    X, y = rng.standard_normal((n, 300)), rng.standard_normal(n)
    X[:, place] = X[:, 0] + X[:, 1] if kind == "sum" else 7
    with pytest.warns(lmfast.RankWarning):
        fit = lmfast.ols(X, y)
    kept = np.delete(np.arange(300), place)[: n - 1]
    assert np.flatnonzero(~np.isnan(fit.coef[1:])).tolist() == kept.tolist()
    close(fit.coef[1 + kept], np.linalg.lstsq(with_ones(X[:, kept]), y, rcond=None)[0][1:], 1e-8)


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize("n", [260, 500])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_rank_rule_overrules_a_guess(rng, n, dtype):
    """Rounding hides float32's relations from the guess, and ``tol`` another."""
    X, y = rng.standard_normal((n, 200)), rng.standard_normal(n)
    aliased = [5, 6, 40, *range(100, 130), 170, 199]
    X[:, aliased] = X[:, :4] @ rng.standard_normal((4, len(aliased)))
    X[:, 170] += 1e-5 * rng.standard_normal(n)
    X = X.astype(dtype)
    fit, rest = lmfast.ols(X, y, tol=1e-4), lmfast.ols(np.delete(X, aliased, axis=1), y)
    assert np.flatnonzero(np.isnan(fit.coef[1:])).tolist() == aliased
    close(fit.coef[~np.isnan(fit.coef)], rest.coef, 1e-8)
    close(fit.predict(X[:9]), rest.predict(np.delete(X[:9], aliased, axis=1)), 1e-8)


@pytest.mark.parametrize("cuts", [[100, 180, 500], [350], [600]])
@pytest.mark.parametrize("intercept", [True, False])
def test_large_roots_merge_and_give_up_columns(rng, cuts, intercept):
    X, y = 1 + rng.standard_normal((700, 290)), rng.standard_normal(700)
    chunks = list(zip(np.split(X, cuts), np.split(y, cuts), strict=True))
    design = with_ones(X) if intercept else X
    fit = lmfast.ols(chunks, intercept=intercept)
    close(fit.coef, np.linalg.lstsq(design, y, rcond=None)[0], 1e-8)
    path = lmfast.stepwise(chunks, intercept=intercept, max_size=270)
    used = design[:, path.coef[-1] != 0]
    close(path.rss[-1], np.linalg.lstsq(used, y, rcond=None)[1][0])


@pytest.mark.parametrize(("n", "p"), [(600, 599), (640, 600), (1300, 810), (2700, 290)])
def test_threads_change_no_bit(rng, n, p):
    X, y = rng.standard_normal((n, p)), rng.standard_normal(n)
    one, three = (lmfast.ols(X, y, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.coef, three.coef)
    assert np.array_equal(one.stderr, three.stderr, equal_nan=True)
    assert abs(with_ones(X).T @ (y - with_ones(X) @ one.coef)).max() < 1e-8


def test_threads_change_no_bit_where_one_gets_only_a_few_rows(rng):
    """A close fit is subtracted from y, and the last of 17 threads does that for just 11 rows."""
    X = rng.standard_normal((2316, 1377))
    y = X.sum(axis=1) + rng.standard_normal(len(X))
    one, many = (lmfast.ols(X, y, threads=threads) for threads in (1, 17))
    assert np.array_equal(one.coef, many.coef)


def test_wide_folds_are_stacked_once(rng):
    X, y, labels = 5 + rng.standard_normal((96, 4000)), rng.standard_normal(96), np.arange(96) % 8
    tracemalloc.start()
    path = lmfast.cp_sweep(X, y, max_size=5, cv=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes
    design, errors = with_ones(X[:, :5]), np.empty(96)
    for held in labels == np.arange(8)[:, None]:
        slopes = np.linalg.lstsq(design[~held], y[~held], rcond=None)[0]
        errors[held] = y[held] - design[held] @ slopes
    close(path.cv_mse[-1], np.mean(errors**2))


@pytest.mark.parametrize(("n", "p"), [(300, 300), (96, 4000)])
def test_cp_of_a_few_steps_needs_no_second_root(rng, n, p):
    X, y = rng.standard_normal((n, p)), rng.standard_normal(n)
    tracemalloc.start()
    cp = lmfast.stepwise(X, y, max_size=5).cp
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(cp) == 6
    assert peak < 2 * X.nbytes


def test_gaps_and_bad_values(rng):
    X, y = rng.standard_normal((330, 141)), rng.standard_normal(330)
    X[[5, 329], [140, 3]] = np.nan
    rest = np.delete(X, [5, 329], axis=0), np.delete(y, [5, 329])
    close(lmfast.ols(X, y, missing="drop").coef, lmfast.ols(*rest).coef, 1e-9)
    with pytest.raises(ValueError, match="row 5"):
        lmfast.ols(X, y)
    with pytest.raises(ValueError, match="no rows"):
        lmfast.ols(X, y * np.nan, missing="drop")


HALVES = {"a": range(1000), "b": range(1000, 2000)}
LONG_CALLS = {
    "Gram matrix": ("reading rows", 6000, 3500, lmfast.ols, {}),
    "QR": ("reading rows", 4100, 4000, lmfast.ols, {}),
    "QR of wide rows": ("solving", 4000, 4000, lmfast.cp_sweep, {}),
    "forward": ("stepping", 2000, 8000, lmfast.stepwise, {"max_size": 1900}),
    "backward": ("stepping", 2100, 2000, lmfast.stepwise, {"direction": "backward"}),
    "within one step": ("stepping", 2100, 2000, lmfast.stepwise, {"terms": HALVES}),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", LONG_CALLS)
def test_long_calls_show_progress_and_answer_ctrl_c(rng, monkeypatch, name):
    label, n, p, function, options = LONG_CALLS[name]
    shown = []

    def show(self, done, total=0):
        if self._label == label and done < total:
            shown.append(done)
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Progress, "show", show)
    X = np.lib.stride_tricks.sliding_window_view(rng.standard_normal(n + p - 1), p)
    with pytest.raises(KeyboardInterrupt):
        function(X, rng.standard_normal(n), threads=1, **options)
    assert len(shown) == 1
    assert name != "within one step" or shown == [0]


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(("n", "copies"), [(2110, 2.5), (2100, 3.4)])
def test_the_memory_of_a_nearly_square_fit(n, copies):
    """One of the copies is the root, which the fit keeps."""
    peak = run_python(f"""
        import re, numpy as np, lmfast
        def used(field):
            status = open("/proc/self/status").read()
            return 1024 * int(re.search(field + r":\\s+(\\d+)", status)[1])
        X = np.random.default_rng(0).standard_normal(({n}, 2101))
        before = used("VmRSS")
        lmfast.ols(X[:, 1:], X[:, 0], threads=2).stderr
        print((used("VmHWM") - before) / X.nbytes)
    """)
    assert 1 < float(peak) < copies
