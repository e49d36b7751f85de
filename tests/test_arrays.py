"""Arrays as users hold them, and bad ones."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import close, lstsq, regression, same_fit

import lmfast


def unaligned(X):
    moved = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    moved[...] = X
    return moved


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "reversed columns": lambda X: X[:, ::-1].copy()[:, ::-1],
    "swapped bytes": lambda X: X.astype(X.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdg"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_dtype_and_layout_gives_the_same_bits(rng, dtype, layout):
    for n, p in (37, 3), (2500, 11):
        X = (
            rng.integers(0, 2, (n, p))
            if dtype == "?"
            else rng.integers(-99 * dtype.islower(), 99, (n, p))
        ).astype(dtype)
        y, given = rng.standard_normal(n), LAYOUTS[layout](X)
        given.setflags(write=False)
        fit, plain = lmfast.ols(given, y), lmfast.ols(X.astype(float), y)
        assert np.array_equal(fit.coef, plain.coef)
        assert np.array_equal(fit.predict(given), plain.predict(X.astype(float)))
        assert np.array_equal(given, X)


@pytest.mark.parametrize(
    "n", [*range(9, 18), 127, 128, 129, 255, 256, 257, 511, 513, 1023, 1025, 4097, 8193]
)
def test_sizes_around_the_edges_of_blocks(rng, n):
    for p in 1, 2, 3, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33:
        if n > p + 1:
            X, y = regression(rng, n, p)
            w = rng.random(n) + 0.1 if p % 2 else None
            fit, (coef, rss) = lmfast.ols(X, y, weights=w), lstsq(X, y, w)
            close([*fit.coef, fit.rss], [*coef, rss], rtol=1e-7)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("signal", [0, 1])
def test_predictions_notice_every_bad_value(rng, order, signal):
    """Only the outputs are checked, which a column must spoil even if its slope is 0."""
    X, y = regression(rng, 20_003, 8)
    model = lmfast.ols(X, signal * y)
    new, expected = np.array(X, order=order), model.predict(X)
    rows = [5, 9000, 20_002]
    new[rows, 7] = expected[rows] = np.nan
    assert np.array_equal(model.predict(new, missing="drop"), expected, equal_nan=True)
    with pytest.raises(ValueError, match="missing value at row 5, column 'x7'"):
        model.predict(new)
    new[9000, 2] = np.inf
    with pytest.raises(ValueError, match="infinite value at row 9000"):
        model.predict(new, missing="drop")


def test_lists_objects_masks_and_memory_maps(rng, tmp_path):
    X, y = regression(rng, 30, 3)
    np.save(tmp_path / "X.npy", X)
    for given in (
        X.tolist(),
        X.astype(object),
        np.ma.masked_array(X),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
    ):
        same_fit(lmfast.ols(given, y.tolist()), lmfast.ols(X, y))
    masked = np.ma.masked_array(X, np.arange(90).reshape(30, 3) == 13)
    with pytest.raises(ValueError, match="row 4, column 'x1'"):
        lmfast.ols(masked, y)
    same_fit(lmfast.ols(masked, y, missing="drop"), lmfast.ols(np.delete(X, 4, 0), np.delete(y, 4)))


@pytest.mark.parametrize(("n", "p"), [(6, 9), (30, 3), (40_000, 12)])
@pytest.mark.parametrize("argument", ["X", "y", "weights", "freq"])
def test_the_first_bad_value_is_named(rng, n, p, argument):
    X, y = regression(rng, n, p)
    data = {"X": X, "y": y, "weights": np.ones(n), "freq": np.ones(n)}
    values, row = X[:, 2] if argument == "X" else data[argument], 2 * n // 3
    place = f"row {row}" + ", column 'x2'" * (argument == "X")
    values[[row, -1]] = np.nan
    with pytest.raises(
        ValueError, match=f'{argument} has a missing value at {place}. Pass missing="drop"'
    ):
        lmfast.accumulate(**data)
    kept = lmfast.accumulate(
        **{name: np.delete(array, [row, -1], 0) for name, array in data.items()}
    )
    dropped = lmfast.accumulate(**data, missing="drop")
    assert (dropped.nobs, dropped.n_dropped) == (n - 2, 2)
    close(dropped.sxy, kept.sxy)
    values[row] = -np.inf
    for missing in "raise", "drop":
        with pytest.raises(ValueError, match=f"{argument} has an infinite value at {place}"):
            lmfast.accumulate(**data, missing=missing)


X6, Y6 = np.arange(12.0).reshape(6, 2) ** 2, np.array([1.0, 3, 2, 5, 4, 6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y6[:5]}, "y has 5 rows, but X has 6"),
        ({"y": None}, "y is missing"),
        ({"X": X6[None]}, "X must have one or two dimensions"),
        ({"X": 3.0}, "X must have one or two dimensions"),
        ({"X": X6[:0], "y": Y6[:0]}, "no rows"),
        ({"X": X6 * np.nan, "missing": "drop"}, "all 6 have a missing value"),
        ({"weights": np.zeros(6)}, "no rows with a positive weight"),
        ({"X": X6.astype(str)}, "X holds text"),
        ({"X": [[1, "a"]] * 6}, "X holds text"),
        ({"X": np.array([[1, 2], [1, "3"]] * 3, object)}, "'3' at row 1, column 1"),
        ({"X": [[1, 2]] * 5 + [[1]]}, "not rectangular"),
        ({"y": Y6 * 1j}, "y holds complex"),
        ({"X": np.arange(6).astype("M8[D]")}, "X holds dates"),
        ({"X": scipy.sparse.csr_matrix(X6)}, "sparse"),
        ({"X": {"a": Y6}}, "X must be an array or a frame"),
        ({"weights": [1, 1, -2, 1, 1, 1]}, "weights has the value -2 at row 2"),
        ({"freq": [1, 1.5, 1, 1, 1, 1]}, "freq has the value 1.5 at row 1"),
        ({"weights": [1, 2]}, "weights has 2 rows"),
        ({"weights": 2.0}, "weights must have an entry for each row"),
        ({"weights": "w"}, "not a frame"),
        ({"missing": "skip"}, "missing must be one of"),
        ({"wieghts": Y6}, "unknown option: 'wieghts'"),
        ({"intercept": "no"}, "intercept must be True or False"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"names": ["a"]}, "names has 1 entries"),
        ({"names": ["a", "a"]}, "duplicate"),
        ({"terms": {"t": ["x5"]}}, "unknown column 'x5'"),
        ({"terms": {"s": [0], "t": [0, 1]}}, "duplicate"),
        ({"tol": 2}, "tol must be"),
        ({"cov": "hc3"}, "cov must be one of"),
        ({"cov": "cluster"}, "go together"),
        ({"clusters": [1, 1, 2, 2, 3, 3]}, "go together"),
        ({"lags": 2}, "lags goes with"),
        ({"cov": "HAC", "lags": 6}, "only 6 rows"),
        ({"X": np.array([1.0, -1] * 3) * 1.7e308}, "beyond the range"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lmfast.ols(**{"X": X6, "y": Y6} | arguments)


def test_a_factor_too_large_is_refused_before_it_is_allocated():
    X = np.broadcast_to(1.0, (2_000_000, 1_000_000))
    with pytest.raises(lmfast.TooLargeError, match="1,000,001 columns"):
        lmfast.ols(X, X[:, 0])


@pytest.mark.heavy
def test_more_than_two_to_the_31_elements(rng):
    # Overlapping rows make a huge array out of little memory.
    n, p = 2**28 + 4, 8
    tape = np.resize(rng.integers(-9, 9, 260, dtype=np.int8), n + p)
    X, y = np.lib.stride_tricks.sliding_window_view(tape[:-1], p), tape[p:]
    assert X.size > 2**31
    same_fit(
        lmfast.ols(X, y),
        lmfast.ols(
            X[:260], y[:260], freq=np.bincount(np.arange(n % 260), minlength=260) + n // 260
        ),
    )


@pytest.mark.heavy
@pytest.mark.parametrize("order", ["C", "F"])
def test_offsets_past_two_to_the_31_bytes(rng, order):
    huge = np.zeros((2**17, 2**15), np.int8, order)  # untouched pages cost nothing
    X = huge[:: 2**10, :: 2**13]
    X[...] = rng.integers(-9, 9, X.shape)
    y = rng.standard_normal(len(X))
    same_fit(lmfast.ols(X, y), lmfast.ols(X.copy(), y))


def misaligned(values):
    values = np.asarray(values)
    moved = np.frombuffer(b"." + values.tobytes(), values.dtype, offset=1).reshape(values.shape)
    assert not moved.flags.aligned
    return moved


def test_any_argument_may_be_misaligned(rng):
    X, y = regression(rng, 90, 3)
    codes, w, times = np.arange(90) % 3, rng.uniform(1, 2, 90), np.arange(90)

    def answers(form):
        A, b, keys, weights = map(form, (X, y, codes, w))
        frame = pd.DataFrame({"x": form(X[:, 0]), "y": b, "k": keys}, copy=False)
        groups = lmfast.ols(A, b, by=keys, weights=weights, freq=form(codes + 1), cov="HC3")
        return [
            groups.stderr,
            groups.predict_interval(A, by=keys, weights=weights)["upper"],
            groups.contrast(form(np.ones(4))).stderr,
            lmfast.ols(A, b, by=form(codes / 2)).coef,
            lmfast.ols(A, b, cov="cluster", clusters=form(times // 5)).stderr,
            lmfast.ols(A, b, weights=weights).diagnostics(A, b, weights=weights)["cooks_d"],
            lmfast.ols("y ~ np.exp(x) * C(k)", data=frame).coef,
            lmfast.ridge(A, b, penalties=form([9.0, 1]), cv="loo").cv_mse,
            lmfast.lasso(A, b, penalties=form([0.1, 0.01]), cv=keys).cv_mse,
            lmfast.rolling(A, b, span=40, times=form(times), by=keys).coef,
            lmfast.screen(A, b, covariates=weights).coef,
            lmfast.ols(b, form(np.tile(X, 20))).stderr,
        ]

    for ours, theirs in zip(answers(misaligned), answers(np.asarray), strict=True):
        close(ours, theirs)
