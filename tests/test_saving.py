"""Every result opens whole, from a file and from a pickle.

Run with a path, this writes the files and pickles of the present format there.
"""

import contextlib
import functools
import io
import json
import lzma
import pickle
import pickletools
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import released
from helpers import bytes_of, close, reloaded, repickled, unwarned
from released import X, Y, frame, groups, y

import lmfast
from lmfast.results.saving.record import VERSION

SAVED = Path(__file__).parent / "saved"
gappy = frame.assign(y=frame.y.mask(frame.index == 3), w=groups + 1.0, c=np.arange(300.0) // 10)
gappy.loc[5, "c"] = np.nan
CALLS = {name: call for name, call in released.CALLS.items() if "Regressor" not in name} | {
    "named sides": lambda: lmfast.ols(
        "y ~ x + g", data=gappy, weights="w", cov="cluster", clusters="c", missing="drop"
    ),
    "window": lambda: lmfast.rolling(X[:20], y[:20], window=9)[12],
    "refit": lambda: lmfast.lasso(X, y, intercept=False).at(2).refit(),
    "batch of models": lambda: lmfast.cp_sweep(X, y, by=groups).select("bic"),
    "member of sweeps": lambda: lmfast.cp_sweep(X, Y, cv=5, sigma2_at=2)[1],
    "nominal pls": lambda: lmfast.pls(X, y, df_method="nominal", sigma2=2),
    "ranked subsets": lambda: lmfast.best_subsets(X, y, best_by="cp", keep=3),
    "stopped search": lambda: lmfast.best_subsets(X, y, time_limit=0),
    "backward": lambda: lmfast.stepwise(X, y, direction="backward", force=[1]),
    "batch of contrasts": lambda: lmfast.ols(X, y, by=groups).contrast(np.eye(4)[1:3]),
    "batch of tests": lambda: lmfast.ols(X, Y).test(["x0"]),
    "wide table": lambda: lmfast.ols(X[:, [0, 1, 1]], y, by=frame.g).table(wide=True),
    "diagnostics": lambda: lmfast.ols(X[:9], y[:9]).diagnostics(X[:9], y[:9]),
    "predictor": lambda: lmfast.lasso("y ~ scale(x) + z + g", data=frame).at(2).predictor(),
    "aliased predictors": lambda: lmfast.ols(X[:, [0, 1, 1]], y, by=groups).predictor(),
    "absorbed": lambda: lmfast.ols(
        "y ~ x | g + c", data=gappy, cov="cluster", clusters=["c", "w"], missing="drop"
    ),
    "absorbed predictor": lambda: lmfast.ols("y ~ x + z | g", data=frame).predictor(),
    "moderated": lambda: lmfast.ols(X, np.hstack([Y, Y**2, Y**3])).moderate(trend=True),
    "hits": lambda: lmfast.screen(X, Y, max_pvalue=0.01),
    "fading windows": lambda: lmfast.rolling(
        "y ~ x", data=frame[:30].assign(t=np.arange(30)), by="g", times="t", half_life=9
    ),
    "elastic net": lambda: lmfast.elastic_net(X, y, penalties=[1, 0.1], cv=np.arange(300) % 3),
    "ridge of responses": lambda: lmfast.ridge(X, Y, penalties=[100, 1]),
    "ridge of own rows": lambda: lmfast.ridge(X, Y, penalties=[100, 1], weights=abs(Y)),
    "pcr of responses": lambda: lmfast.pcr(X, Y),
    "pls of responses": lambda: lmfast.pls(X, Y),
    "joint pls": lambda: lmfast.pls(X, Y, joint=True).at(2),
    "average": lambda: lmfast.cp_sweep(X, y).average(),
    "side by side": lambda: lmfast.compare({"a": lmfast.ols(X, y), "b": lmfast.ols(X[:, 0], y)}),
}


@functools.cache
def result_of(name):
    with warnings.catch_warnings(action="ignore"):
        return CALLS[name]()


def everything(result, depth=2):
    """Each public attribute, and what each method gives without arguments or with the rows."""
    found = {"type": type(result), "printout": repr(result)}
    calls = [(), (X[:20],), (frame,), (gappy,), (X[:20], y[:20])]
    for name in sorted({name for name in dir(result) if name[0] != "_"} - {"plot", "save"}):
        if (name in dir(dict) and isinstance(result, lmfast.Table)) or name.startswith("to_"):
            continue
        with contextlib.suppress(AttributeError):
            value = getattr(result, name)
            for i, arguments in enumerate(calls if callable(value) else [None]):
                with contextlib.suppress(TypeError, ValueError, KeyError), unwarned():
                    found[name, i] = value if arguments is None else value(*arguments)
    if isinstance(result, lmfast.Table):
        found |= result
        found["index", 0] = None if result.index is None else result.index.tolist()
    with contextlib.suppress(TypeError, KeyError):
        found["last"] = result[-1]
    for key, value in list(found.items()):
        if hasattr(value, "save") and not isinstance(value, type):
            del found[key]
            inner = everything(value, depth - 1) if depth > 1 else {"printout": repr(value)}
            found |= {(key, name): part for name, part in inner.items()}
    return found


def assert_same(ours, theirs, rtol=1e-12):
    ours, theirs = everything(ours), everything(theirs)
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        assert type(ours[key]) is type(value), key
        if isinstance(value, np.ndarray | np.floating | float) and np.asarray(value).dtype == float:
            np.testing.assert_allclose(ours[key], value, rtol, atol=100 * rtol, err_msg=str(key))
        else:
            np.testing.assert_equal(ours[key], value, err_msg=str(key))


@pytest.mark.parametrize("copy", [reloaded, repickled])
@pytest.mark.parametrize("name", CALLS)
def test_a_result_opens_whole(name, copy):
    assert_same(copy(result_of(name)), result_of(name))


@pytest.mark.parametrize("name", CALLS)
def test_a_pickle_names_one_function_of_lmfast(name):
    texts = {text for _, text, _ in pickletools.genops(pickle.dumps(result_of(name), 2))}
    named = {text for text in texts if isinstance(text, str) and "lmfast" in text and " " in text}
    assert named == {"lmfast _unpickle"}


@pytest.mark.parametrize("name", [name for name in released.CALLS if name in CALLS])
def test_a_pickle_of_0_1_0_can_be_saved(name):
    with warnings.catch_warnings(action="ignore"):
        old = pickle.loads(lzma.decompress((SAVED / "release_0.1.0.pickle.xz").read_bytes()))
    for result in old[name]:
        assert repr(reloaded(result)) == repr(repickled(result)) == repr(result)


def stored_now():
    return {name: (bytes_of(result_of(name)), pickle.dumps(result_of(name))) for name in CALLS}


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_the_stored_files_and_pickles_of_each_format_open(version):
    path = SAVED / f"format{version}_results.pickle.xz"
    for name, (file, pickled) in pickle.loads(lzma.decompress(path.read_bytes())).items():
        for result in lmfast.load(io.BytesIO(file)), pickle.loads(pickled):
            assert type(result) is type(result_of(name))
            for column, values in result_of(name).table().items():
                same = close if values.dtype.kind == "f" else np.testing.assert_array_equal
                same(result.table()[column], values)


def test_results_that_share_their_statistics_pickle_them_once(rng):
    path = lmfast.pls(rng.standard_normal((200, 100)), rng.standard_normal(200), max_size=3)
    assert len(pickle.dumps([path, *path])) < 1.05 * len(pickle.dumps(path))


def test_a_pickle_holds_keys_that_a_file_cannot():
    keys = np.empty(300, object)
    keys[:] = [(int(group), "a") for group in groups]
    fits = lmfast.ols(X, y, by=keys)
    assert repickled(fits).keys.tolist() == [(0, "a"), (1, "a"), (2, "a")]
    with pytest.raises(TypeError, match="tuples"):
        bytes_of(fits)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_keys_in_the_hour_that_is_repeated_still_match(convert):
    hours = pd.date_range("2024-10-27", periods=3, freq="h", tz="UTC").tz_convert("Europe/Paris")
    rows = frame.assign(t=hours.repeat(100))
    stats = lmfast.accumulate("y ~ x", data=rows, by="t")
    loaded = reloaded(lmfast.accumulate("y ~ x", data=convert(rows), by="t"))
    assert reloaded(loaded + stats).nobs.tolist() == [200] * 3
    close(lmfast.ols(loaded).predict(rows), lmfast.ols(stats).predict(rows))
    close([loaded.get(hour).mean_y for hour in hours], stats.mean_y)


def test_a_file_holds_a_formulas_times_and_lists():
    start, step, knots = pd.Timestamp("2024-05-01"), pd.Timedelta(days=2), [0.5]
    rows = frame.assign(t=pd.date_range(start, periods=300, freq="7h"))
    formula = "y ~ I((t - start) / step) + I(x * start.quarter) + I(z > knots[0])"
    fit = lmfast.ols(formula, data=rows)
    plain = np.column_stack([(rows.t - start) / step, rows.x, rows.z > knots[0]])
    close(reloaded(fit).predict(rows), lmfast.ols(plain, y).predict(plain))


def test_a_pickle_of_a_newer_format_is_refused():
    unpickle, (header, *rest) = result_of("fit").__reduce__()
    with pytest.raises(ValueError, match="version 99, which is newer"):
        unpickle(header | {"version": 99}, *rest)


def forgeries(result):
    """Intact archives, each with one field or one array changed."""
    arrays = dict(np.load(io.BytesIO(bytes_of(result))))
    header = json.loads(arrays.pop("header").tobytes())
    for name in header:
        yield header | {name: {"object": 1}}, arrays
    for name, values in arrays.items():
        yield header, arrays | {name: np.append(values, values)}
        yield header, {other: x for other, x in arrays.items() if other != name}


@pytest.mark.parametrize("name", CALLS)
def test_a_forged_file_is_refused_or_prints(name):
    refused, forged = 0, list(forgeries(result_of(name)))
    for header, arrays in forged:
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(file := io.BytesIO(), header=text, **arrays)
        try:
            loaded = lmfast.load(file)
        except ValueError:
            refused += 1
        else:
            assert repr(loaded)
    assert refused > 0.6 * len(forged)


def test_a_file_cannot_claim_to_be_trusted():
    arrays = dict(np.load(io.BytesIO(bytes_of(lmfast.ols("y ~ x.map(float)", data=frame)))))
    header = json.loads(arrays["header"].tobytes())
    header["coding"]["trusted"] = True
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(file := io.BytesIO(), **arrays)
    for fit in lmfast.load(file), repickled(lmfast.load(file)):
        with pytest.raises(ValueError, match="came from a file"):
            fit.predict(frame)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(stored_now())))
