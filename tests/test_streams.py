"""Chunks and Dask, read once."""

import os
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import close, needs_workers, regression, run_python, same_fit

import lmfast


@pytest.fixture
def data(rng):
    X, y = regression(rng, 600, 2)
    return pd.DataFrame(
        {
            "a": X[:, 0],
            "b": X[:, 1],
            "g": rng.choice(list("pqr"), 600),
            "shop": np.arange(600) // 130,
            "w": rng.uniform(1, 2, 600),
            "y": y,
        }
    )


def test_uneven_chunks(d):
    parts = [d[:1], d[:0], d[1:3], d[3:]]
    for fit in (
        lmfast.ols((part.x.tolist(), part.y.tolist()) for part in parts),
        lmfast.ols("y ~ x", data=iter(parts)),
    ):
        same_fit(fit, lmfast.ols(d.x, d.y))


def test_files_read_in_parts(data, tmp_path):
    data.loc[5, "a"] = np.nan
    data.to_parquet(tmp_path / "data.parquet")
    data.to_csv(tmp_path / "data.csv", index=False)
    formula, options = "y ~ a * g + np.exp(b / 9)", {"weights": "w", "missing": "drop"}
    same_fit(
        lmfast.ols(
            formula, data=pq.ParquetFile(tmp_path / "data.parquet").iter_batches(70), **options
        ),
        lmfast.ols(formula, data=data, **options),
    )
    with pd.read_csv(tmp_path / "data.csv", chunksize=70) as chunks:
        fits = lmfast.ols(formula, data=chunks, by="shop", **options)
    close(fits.stderr, lmfast.ols(formula, data=data, by="shop", **options).stderr)


def test_streams_of_many_responses(rng):
    X, Y = rng.standard_normal((60, 3)), rng.standard_normal((60, 50))
    close(
        lmfast.ols((X[rows], Y[rows]) for rows in np.split(np.arange(60), [2, 30])).stderr,
        lmfast.ols(X, Y).stderr,
    )


def test_clear_errors(data):
    ordered = data.sort_values("g")
    halves = [ordered[:300], ordered[300:]]
    same_fit(
        lmfast.ols("y ~ C(g, levels=['p', 'q', 'r'])", data=halves), lmfast.ols("y ~ g", data=data)
    )
    cases = {
        "chunk 1: The factor 'g' has the level 'r'": lambda: lmfast.ols("y ~ g", data=iter(halves)),
        "chunk 0: 'scale": lambda: lmfast.ols("y ~ scale(a)", data=halves),
        r"'lag\(a\)' learns": lambda: lmfast.ols("y ~ lag(a)", data=halves),
        "chunk 1: The columns differ: only one side has 'b'": lambda: lmfast.ols(
            [(data[["a"]], data.y), (data[["a", "b"]], data.y)]
        ),
        "chunk 1: X has a missing value at row 0": lambda: lmfast.ols(
            [([1, 2], [1, 2]), ([np.nan], [1])]
        ),
        "not an .X, y. pair": lambda: lmfast.ols(halves),
        "no rows": lambda: lmfast.ols(iter([])),
        "weights must name a column": lambda: lmfast.ols("y ~ a", data=halves, weights=data.w),
        "function that returns": lambda: lmfast.ols("y ~ a", data=iter(halves), cov="HC3"),
    }
    for message, call in cases.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_100_million_rows_in_300_megabytes():
    output = run_python("""
        import numpy as np, lmfast
        X = np.random.default_rng(0).standard_normal((100_000, 10))
        fit = lmfast.ols((X + i, (X + i).sum(axis=1) + X[::-1, 0]) for i in range(1000))
        p = fit.pvalues[1]
        print(fit.nobs, p, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """)
    nobs, _, kilobytes = map(float, output.split())
    assert nobs == 1e8
    assert kilobytes < 300_000


def test_dask_arrays(data):
    X = data[["a", "b"]].to_numpy()
    y = data.y.to_numpy()
    w = data.w.to_numpy()
    shop = data.shop.to_numpy()
    lazy = da.from_array(X, (37, 1))
    same_fit(lmfast.ols(lazy, da.from_array(y, 200), weights=w), lmfast.ols(X, y, weights=w))
    close(
        lmfast.cp_sweep(lazy, y, by=(da.from_array(shop), shop % 2)).cp,
        lmfast.cp_sweep(X, y, by=shop).cp,
    )
    for by in data.g, ["a", np.nan] * 300:
        close(
            lmfast.ols(lazy, data.y.astype("Float64"), by=by, missing="drop").coef,
            lmfast.ols(X, y, by=by, missing="drop").coef,
        )
    with pytest.raises(ValueError, match="y has 599 rows"):
        lmfast.ols(lazy, y[1:])


def test_dask_frames(data):
    data = data.sort_values("g", ignore_index=True)
    lazy = dd.from_pandas(data, 11)
    for formula, frame in (
        ("y ~ a * g", lazy),
        ("y ~ C(shop) + b", lazy),
        ("y ~ g", lazy.astype({"g": "category"})),
    ):
        fit = lmfast.ols(formula, data=frame, weights="w")
        same_fit(fit, lmfast.ols(formula, data=data, weights="w"))
        assert np.isfinite(fit.predict(data)).all()
    some = lazy[lazy.g != "p"]
    close(
        lmfast.ols(some[["a", "b"]], some.y, by=some.shop).coef,
        lmfast.ols("y ~ a + b", data=data[data.g != "p"], by="shop").coef,
    )
    with pytest.raises(ValueError, match="learns from the data"):
        lmfast.ols("y ~ scale(a)", data=lazy)


@pytest.mark.heavy
@needs_workers
def test_a_worker_dies_during_the_fit(rng, tmp_path):
    from dask.distributed import Client, LocalCluster

    X, y = regression(rng, 4000, 3)
    marker = str(tmp_path / "died")

    def load(part):
        if part == 11 and not os.path.exists(marker):
            open(marker, "x").close()
            os._exit(1)
        return X[200 * part : 200 * (part + 1)]

    lazy = da.concatenate(
        [da.from_delayed(dask.delayed(load)(part), (200, 3), float) for part in range(20)]
    )
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        fit = lmfast.ols(lazy, y)
    assert os.path.exists(marker)
    same_fit(fit, lmfast.ols(X, y))


def test_chunks_are_matched_by_their_own_names_before_they_are_renamed(twelve):
    chunks = [(twelve[["x", "z"]], twelve["y"]), (twelve[["z", "x"]], twelve["y"])]
    with pytest.raises(ValueError, match="order is not the same"):
        lmfast.ols(chunks, names=["a", "b"])
