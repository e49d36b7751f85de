"""A random data set, in one of the forms that users hold."""

import dataclasses
import functools
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl

ARRAYS = {"C": np.asarray, "Fortran": np.asfortranarray, "float32": np.float32}
FRAMES = "pandas", "Polars", "Arrow", "formula"
PARTS = "chunks", "lazy", "Dask"
FORMS = *ARRAYS, *FRAMES, *PARTS, "statistics"
KINDS = "plain", "correlated", "ill-conditioned", "weighted", "gappy"
CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Case:
    n: int
    p: int
    form: str
    kind: str
    threads: int
    seed: int

    @classmethod
    def draw(cls, rng, most_values, forms):
        p = int(np.exp(rng.uniform(0, np.log(2000))))
        n = int(np.exp(rng.uniform(np.log(20), np.log(max(most_values / p, 21)))))
        form, kind, threads = rng.choice(forms), rng.choice(KINDS), rng.choice([1, 2, 8])
        return cls(n, p, str(form), str(kind), int(threads), int(rng.integers(2**31)))

    def neighbour(self):
        """The same, with about a seventh more rows or columns."""
        side = "np"[self.seed % 2]
        return dataclasses.replace(self, **{side: getattr(self, side) * 8 // 7 + 1})

    def __str__(self):
        return f"{self.n} x {self.p}, {self.form}, {self.kind}, threads={self.threads}"

    @property
    def in_memory(self):
        return self.form in (*ARRAYS, *FRAMES)

    @functools.cached_property
    def X(self):
        rng = np.random.default_rng(self.seed)
        X = rng.random((self.n, self.p)) - 0.5
        if self.kind == "correlated":
            X += 2 * X[:, :1]
        elif self.kind == "ill-conditioned":
            X = X[:, :1] + X * np.geomspace(1, 1e-6, self.p)
        return X

    @functools.cached_property
    def y(self):
        return self.X[:, :20].sum(axis=1) + np.random.default_rng(0).standard_normal(self.n)

    def keys(self, size):
        """A key for each row, in random order. Each is shared by at least `size`, or by all."""
        return np.random.default_rng(self.seed).permutation(self.n) % max(self.n // size, 1)

    def responses(self, m):
        return self.y[:, None] + np.random.default_rng(1).random((self.n, m))

    def hold(self, y=None, **columns):
        """The data in this form, with the keywords that take a value for each row."""
        X, y = self.X, self.y if y is None else y
        options = {"threads": self.threads}
        if self.kind == "weighted":
            columns["weights"] = np.linspace(1, 2, self.n)
        elif self.kind == "gappy":
            X, options["missing"] = X.copy(), "drop"
            X[7::100, self.p // 2] = np.nan
        if self.form in ARRAYS or self.form == "statistics":
            X = ARRAYS.get(self.form, np.asarray)(X)
            return Held((X, y), (X,), options | columns, lambda: X)

        predictors = [f"x{j}" for j in range(self.p)]
        frame = pl.from_numpy(X, predictors, orient="row").with_columns(**columns)
        options |= {name: name for name in columns}
        if y.ndim == 2:
            frame = frame.to_pandas() if self.form != "Polars" else frame
            return Held((frame, y), (frame,), options, lambda: np.asarray(frame[predictors]))
        source, load = _from_polars(frame.with_columns(y=y), self.form)
        text = "y ~ " + " + ".join(predictors)
        data = (text, source) if self.form == "formula" else (source, "y")
        return Held(data, (source,), options, lambda: np.asarray(load()[predictors]))


@dataclass(frozen=True)
class Held:
    data: tuple  # a fitting function's first arguments
    rows: tuple  # those of predict
    options: dict
    load: object  # a function that gives a peer its array from the same source


def _from_polars(frame, form):
    if form == "Polars":
        return frame, lambda: frame
    if form == "Arrow":
        table = frame.to_arrow()
        return table, lambda: pl.from_arrow(table, rechunk=False)
    if form == "lazy":
        return frame.lazy(), frame.lazy().collect
    frame = frame.to_pandas()
    if form == "chunks":
        chunks = [frame[i : i + CHUNK_ROWS] for i in range(0, len(frame), CHUNK_ROWS)]
        return chunks, lambda: pd.concat(chunks)
    if form == "Dask":
        partitions = dd.from_pandas(frame, chunksize=CHUNK_ROWS)
        return partitions, partitions.compute
    return frame, lambda: frame
