"""The numbering and sorting of keys, against NumPy's."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import lmfast
from lmfast.data.levels import combine, find_levels, sort_runs

KINDS = {
    "sparse": lambda k: k * 10**12,
    "float": lambda k: k / 8,
    "float32": lambda k: k.astype("f4"),
    "three bytes": lambda k: (k % 1000).astype("S3"),
    "long text": lambda k: np.char.add("a common prefix ", k.astype("U5")),
    "thirteen bytes": lambda k: np.char.zfill(k.astype("S5"), 13),
}


@pytest.mark.parametrize("kind", KINDS)
def test_keys_are_numbered_in_order_as_their_table_grows(rng, kind):
    keys = KINDS[kind](rng.integers(9000, size=20_000))
    codes, values = find_levels(keys, "by")
    assert values.tolist() == np.unique(keys).tolist()
    assert values[codes].tolist() == keys.tolist()


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["c", "b", "z", "a"])])
def test_polars_text_is_sorted_as_text(dtype):
    parts = [pl.Series(part, dtype=dtype) for part in (["c", None, "a"], ["b", "c"])]
    codes, values = find_levels(pl.concat(parts), "by")
    assert (codes.tolist(), values.tolist()) == ([2, -1, 0, 1, 2], ["a", "b", "c"])


def test_a_compound_key_is_missing_if_any_part_is():
    parts = [1, np.nan, 2, 1, 2], ["b", "a", None, "a", "b"]
    codes, (first, second) = combine([find_levels(part, "by") for part in parts])
    assert codes.tolist() == [1, -1, -1, 0, 2]
    assert (first.tolist(), second.tolist()) == ([1, 1, 2], ["a", "b", "b"])


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_the_sort_is_stable_on_any_threads(rng, threads):
    codes = rng.integers(-1, 500, size=300_001)
    starts, order, used = sort_runs(codes, 600, threads)
    assert np.array_equal(order, np.argsort(codes, kind="stable")[(codes < 0).sum() :])
    assert np.array_equal(np.diff(starts), np.bincount(codes[codes >= 0])[used])


def test_float16_keys_can_index_a_frame():
    fits = lmfast.ols(np.arange(10.0), np.arange(10.0) ** 2, by=np.repeat([1, 2], 5).astype("f2"))
    assert fits.to_pandas().index.get_level_values("key").tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_shuffled_groups_in_columns_of_uneven_chunks(rng, dtype):
    x, y, keys = (99 * rng.random(2000)).astype(dtype), rng.random(2000), rng.integers(9, size=2000)
    whole = pa.table({"x": x, "y": y, "key": keys})
    table = pa.concat_tables([whole[:700], whole[700:701], whole[701:1900], whole[1900:]])
    expected = lmfast.ols(x, y, by=keys).coef
    assert np.array_equal(lmfast.ols("y ~ x", data=table, by="key").coef, expected)
