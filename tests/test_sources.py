"""Features that read the rows again, on sources that are not in memory."""

import os
import threading
import tracemalloc
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet
import pytest
import statsmodels.formula.api as smf
from dask.callbacks import Callback
from helpers import close, needs_workers, same_fit, unwarned

import lmfast
from lmfast.data.formula import reader
from lmfast.data.request import make_request
from lmfast.fitting.opening import source_of
from lmfast.sources import lazy
from lmfast.sources.folds import Folds


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.standard_normal((600, 4)), columns=["x", "z", "y", "u"])
    frame["y"] = frame.y * abs(frame.x) + np.convolve(frame.u, np.ones(9), "same")
    labels = {"g": np.sort(rng.choice([*"abc"], 600)), "c": rng.integers(30, size=600)}
    return frame.assign(**labels, fold=np.arange(600) % 4, lone=np.arange(600) == 77, unused="?")


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet")
    for i in range(3):
        data[200 * i : 200 * (i + 1)].to_parquet(path / f"{i}.parquet", row_group_size=70)
    return path


def chunks_of(frame, size):
    return [frame[first : first + size] for first in range(0, len(frame), size)]


@pytest.fixture(params=["list", "function", "polars", "arrow", "dask"])
def source(request, data, folder):
    with dask.config.set(scheduler="synchronous"):
        yield {
            "list": lambda: chunks_of(data, 170),
            "function": lambda: lambda: iter(chunks_of(data, 250)),
            "polars": lambda: pl.scan_parquet(folder / "*.parquet"),
            "arrow": lambda: pyarrow.dataset.dataset(folder),
            "dask": lambda: dd.read_parquet(folder),
        }[request.param]()


@pytest.mark.parametrize("cov", ["HC1", "HC3", "HAC", "cluster"])
def test_robust_errors_are_those_of_statsmodels(data, source, cov):
    ours = {"HAC": {"lags": 12}, "cluster": {"clusters": "c"}}.get(cov, {})
    theirs = {"HAC": {"maxlags": 12}, "cluster": {"groups": data.c}}.get(cov)
    expected = smf.ols("y ~ g + x", data).fit(cov_type=cov, cov_kwds=theirs)
    close(lmfast.ols("y ~ g + x", data=source, cov=cov, **ours).stderr, expected.bse)


@pytest.mark.parametrize("size", [1, 5, 33])
def test_lags_reach_across_several_chunks(data, size):
    options = {"cov": "HAC", "lags": 20}
    same_fit(
        lmfast.ols("y ~ x", data=chunks_of(data[:100], size), **options),
        lmfast.ols("y ~ x", data=data[:100], **options),
    )


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cov": "cluster", "clusters": "c"}])
def test_what_one_row_decides_has_no_error(data, source, options):
    fit = lmfast.ols("y ~ x + lone", data=source, **options)
    assert np.isnan(fit.stderr).tolist() == [False, False, True]
    same_fit(fit, lmfast.ols("y ~ x + lone", data=data, **options))


def test_groups_of_several_responses(data, source):
    fits = lmfast.ols("y + u ~ x", data=source, by="g", cov="cluster", clusters="c")
    assert fits.keys.tolist() == [(g, response) for g in "abc" for response in "yu"]
    alone = lmfast.ols("u ~ x", data=data[data.g == "b"], cov="cluster", clusters="c")
    same_fit(fits.get(("b", "u")), alone)
    close(fits.predict(data)[data.g == "b", 1], alone.predict(data[data.g == "b"]))


@pytest.mark.parametrize(
    ("method", "cv"), [(lmfast.lasso, "fold"), (lmfast.cp_sweep, "loo"), (lmfast.ridge, "loo")]
)
def test_cross_validation(data, source, method, cv):
    with unwarned():
        ours, theirs = (method("y ~ x + g + lone", data=rows, cv=cv) for rows in (source, data))
    close([ours.cv_mse, ours.cv_se], [theirs.cv_mse, theirs.cv_se])


def test_folds_are_dealt_in_the_one_pass_of_an_iterator(data):
    def errors(size, seed):
        chunks = iter(chunks_of(data[:120], size))
        return lmfast.cp_sweep("y ~ x + z", data=chunks, cv=5, seed=seed)

    close(errors(120, 4).cv_mse, lmfast.cp_sweep("y ~ x + z", data=data[:120], cv=5, seed=4).cv_mse)
    assert np.array_equal(errors(7, 1).cv_mse, errors(7, 1).cv_mse)
    assert not np.array_equal(errors(7, 1).cv_mse, errors(7, 2).cv_mse)
    single_rows, exact = errors(1, 0), lmfast.cp_sweep("y ~ x + z", data=data[:120], cv="loo")
    assert "5-fold" in repr(single_rows)
    close(single_rows.cv_mse, exact.cv_mse, rtol=0.1)


@pytest.mark.parametrize("size", [1, 3, 5])
def test_dealt_folds_are_even_however_the_rows_are_cut(data, size):
    rows = data[:24].assign(k=np.arange(24) % 2)
    exact = lmfast.cp_sweep("y ~ x", data=rows, by="k", cv="loo")
    for seed in range(3):
        dealt = lmfast.cp_sweep("y ~ x", data=chunks_of(rows, size), by="k", cv=12, seed=seed)
        close(dealt.cv_mse, exact.cv_mse)
        source = source_of(make_request("", "y ~ x", None, {"data": chunks_of(rows, size)}))
        folds = source.reduce(Folds(5, seed)).folds
        assert sorted(fold.weight for fold in folds.values) == [4, 5, 5, 5, 5]


def test_naive_and_zoned_dates_are_not_mixed(data):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.c, "D")
    chunks = [data.assign(c=days), data.assign(c=days.dt.tz_localize("Asia/Tokyo"))]
    with pytest.raises(ValueError, match="clusters differ in type"):
        lmfast.ols("y ~ x", data=chunks, cov="cluster", clusters="c")


def test_an_iterator_is_refused_before_it_is_read(data):
    chunks = iter(chunks_of(data, 300))
    with pytest.raises(ValueError, match="function that returns"):
        lmfast.cp_sweep("y ~ x", data=chunks, cv="loo")
    assert len(list(chunks)) == 2


@pytest.mark.parametrize(
    "second",
    [
        lambda frame: frame[1:],
        lambda frame: frame[:0],
        lambda frame: frame.assign(y=frame.y + 1e-4),
        lambda frame: frame.assign(y=frame.y.to_numpy()[::-1]),
        lambda frame: frame.assign(fold=frame.fold + 1),
    ],
)
def test_other_rows_the_second_time_are_an_error(data, second):
    readings = iter([data, second(data)])
    with pytest.raises(ValueError, match="other rows"):
        lmfast.ols("y ~ x", data=lambda: [next(readings)], by="fold", cov="HC1")


def test_the_same_rows_in_other_chunks_are_not(data):
    far, sizes = data.assign(x=data.x + 1e9), iter([100, 37])
    fit = lmfast.ols("y ~ x", data=lambda: chunks_of(far, next(sizes)), cov="HC1")
    same_fit(fit, lmfast.ols("y ~ x", data=far, cov="HC1"))


def test_only_the_columns_needed_are_read(data, tmp_path):
    """The others' bytes are destroyed."""
    path = tmp_path / "wide.parquet"
    data.to_parquet(path, index=False)
    column = pyarrow.parquet.read_metadata(path).row_group(0).column(list(data).index("z"))
    with path.open("r+b") as file:
        file.seek(column.dictionary_page_offset or column.data_page_offset)
        file.write(b"\xff" * column.total_compressed_size)
    expected = lmfast.ols("y ~ np.exp(x)", data=data, by="g", cov="HC1").stderr
    for rows in pl.scan_parquet(path), pyarrow.dataset.dataset(path), dd.read_parquet(path):
        close(lmfast.ols("y ~ np.exp(x)", data=rows, by="g", cov="HC1").stderr, expected)
    frame = dd.read_parquet(path)
    close(lmfast.ols(frame[["x", "y"]], "y").coef, lmfast.ols(data[["x"]], data.y).coef)
    apart = lmfast.ols(frame[["x"]], frame.y, weights=frame.u**2, by=(frame.g, frame.fold))
    close(apart.coef, lmfast.ols("y ~ x", data=data, weights=data.u**2, by=("g", "fold")).coef)
    with pytest.raises(OSError, match="deserialize"):
        lmfast.ols("y ~ z", data=pyarrow.dataset.dataset(path))


def test_x_and_y_come_from_one_run_of_a_step_that_orders_rows_at_random(data):
    def shuffled(part):
        return part.sample(frac=1).reset_index(drop=True)

    frame = dd.from_pandas(data, npartitions=3).map_partitions(shuffled)
    same_fit(
        lmfast.ols(frame[["x"]], frame.y, cov="HC1"), lmfast.ols("y ~ x", data=data, cov="HC1")
    )


@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame.shuffle("c", shuffle_method="disk", ignore_index=True),
        lambda frame: frame.shuffle("c", shuffle_method="disk").reset_index(drop=True).fillna(0),
        lambda frame: frame.sort_values("c", shuffle_method="disk").reset_index(drop=True),
    ],
)
def test_x_and_y_come_from_one_run_of_a_shuffle(data, folder, reorder):
    frame, started = reorder(dd.read_parquet(folder)), []

    def shuffles(*arguments):
        started.clear()
        with Callback(pretask=lambda key, *_: started.append(str(key))):
            same_fit(lmfast.ols(*arguments), lmfast.ols(data[["x", "z"]], data.y))
        return sum("shuffle" in key for key in started)

    with dask.config.set({"optimization.tune.active": False}):
        once = shuffles(frame[["x", "z", "y"]], "y")
    assert shuffles(frame[["x", "z"]], frame.y) == once > 0


def test_x_and_y_may_come_from_files_of_other_widths(data, folder, tmp_path):
    dd.from_pandas(data[["y"]], npartitions=3).to_parquet(tmp_path)
    X, y = dd.read_parquet(folder)[["x"]], dd.read_parquet(tmp_path).y
    same_fit(lmfast.ols(X, y), lmfast.ols(data[["x"]], data.y))


@pytest.mark.parametrize(("rows", "readings"), [(600, 1), (300, 1), (200, 2), (16, 2)])
def test_a_dataset_of_few_chunks_is_read_once(data, folder, monkeypatch, rows, readings):
    monkeypatch.setattr(lazy, "_CHUNK_VALUES", 0)
    monkeypatch.setattr(lazy, "_FEWEST_ROWS", rows)
    monkeypatch.setattr(lazy, "_tables", tables := mock.Mock(wraps=lazy._tables))
    fit = lmfast.ols("y ~ x", data=pyarrow.dataset.dataset(folder), cov="HAC")
    same_fit(fit, lmfast.ols("y ~ x", data=data, cov="HAC"))
    assert tables.call_count == readings
    fit = lmfast.ols("y ~ x + g", data=pl.scan_parquet(folder / "*.parquet"), cov="HAC")
    same_fit(fit, lmfast.ols("y ~ x + g", data=data, cov="HAC"))


def test_a_function_runs_on_the_calling_thread(data):
    threads = set()

    def chunks():
        for chunk in chunks_of(data, 100):
            threads.add(threading.get_ident())
            yield chunk

    lmfast.ols("y ~ x + g", data=chunks, cov="HC1")
    assert threads == {threading.get_ident()}


def test_declared_levels_cost_no_evaluation_of_their_own(data, monkeypatch):
    evaluate = mock.create_autospec(
        reader._Reader.evaluate_all, side_effect=reader._Reader.evaluate_all
    )
    monkeypatch.setattr(reader._Reader, "evaluate_all", evaluate)
    lmfast.ols("y ~ x + g", data=chunks_of(data.astype({"g": "category"}), 200))
    assert evaluate.call_count == 3


def test_an_identifier_is_refused_when_its_levels_are_pooled(data):
    with pytest.raises(ValueError, match="600 levels in 600 rows"):
        lmfast.ols("y ~ id", data=chunks_of(data.assign(id=data.index.astype(str)), 15))


def test_a_lazy_frame_may_hold_y_and_the_predictors(data):
    rows = data[["x", "z", "y", "c"]].rename(columns={"z": "^.*$"})
    options = {"cov": "cluster", "clusters": "c"}
    same_fit(
        lmfast.ols(pl.from_pandas(rows).lazy(), "y", **options), lmfast.ols(rows, "y", **options)
    )


def test_a_column_that_a_lazy_frame_lacks_is_named(folder):
    with pytest.raises(ValueError, match=r"no column 'w'\. Its columns are 'x', 'z'"):
        lmfast.ols("y ~ w", data=pl.scan_parquet(folder / "*.parquet"))


def test_memory_does_not_grow_with_the_chunks():
    def chunks():
        for seed in range(60):
            rng = np.random.default_rng(seed)
            yield rng.standard_normal((20_000, 4)), rng.standard_normal(20_000)

    tracemalloc.start()
    lmfast.ols(chunks, cov="HAC")
    lmfast.cp_sweep(chunks, cv="loo")
    lmfast.cp_sweep(chunks(), cv=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * 20_000 * 5 * 8


@pytest.mark.heavy
@needs_workers
def test_a_worker_is_killed_between_the_passes(data, tmp_path):
    from dask.distributed import Client, LocalCluster

    def load(part):
        with open(tmp_path / f"read {part}", "a") as log:
            log.write(".")
            readings = log.tell()
        if (part, readings) == (3, 2):
            os._exit(1)
        return data[100 * part : 100 * (part + 1)][["x", "y", "c"]]

    frame = dd.from_map(load, range(6), meta=data[["x", "y", "c"]][:0])
    options = {"cov": "cluster", "clusters": "c"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        fit = lmfast.ols("y ~ x", data=frame, **options)
    assert len((tmp_path / "read 3").read_text()) >= 3
    same_fit(fit, lmfast.ols("y ~ x", data=data, **options))
