"""Data in parts."""

import functools
import tempfile

import numpy as np
import polars as pl
import pyarrow.dataset

import lmfast
from jobs.harness import draw, job, our_fit


@job(("chunks of 65,536 rows, 4,194,304 x 20", {"lmfast on the array": 0.8}))
def stream():
    _, X, y = draw(2**22, 20)
    batches = list(zip(np.split(X, 64), np.split(y, 64), strict=True))
    return {"lmfast": lambda: our_fit(iter(batches)), "lmfast on the array": lambda: our_fit(X, y)}


@job(
    ("HC1 on 3 of 200 Parquet columns, Polars, 500,000 rows", {"reading twice": 1 / 1.5}, "polars"),
    ("HC1 on 3 of 200 Parquet columns, Arrow, 500,000 rows", {"reading twice": 1 / 1.5}, "arrow"),
)
def parquet(library):
    folder = tempfile.TemporaryDirectory()
    _, X, y = draw(500_000, 199)
    path, names = f"{folder.name}/wide.parquet", ["x7", "x100", "y"]
    pl.DataFrame(X, [f"x{j}" for j in range(199)]).with_columns(y=y).write_parquet(path)
    lazy = pl.scan_parquet(path) if library == "polars" else pyarrow.dataset.dataset(path)

    def read():
        return lazy.select(names).collect() if library == "polars" else lazy.to_table(names)

    def answer(data):
        fit = lmfast.ols("y ~ x7 + x100", data=data, cov="HC1")
        return np.append(fit.coef, fit.stderr)

    def twice(kept=folder):  # which keeps the file for as long as the job
        read()
        return {"fit": functools.partial(answer, read())}

    return {"lmfast": lambda: {"fit": answer(lazy)}, "reading twice": twice}
