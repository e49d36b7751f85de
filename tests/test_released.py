"""What users stored with a release opens, whole."""

import lzma
import pickle
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import released_formulas
from helpers import close, unwarned
from released import CALLS, SHORT, X, Y, frame, groups

import lmfast


def unpickled(name):
    path = Path(__file__).parent / "saved" / f"{name}.pickle.xz"
    with warnings.catch_warnings(action="ignore"):  # scikit-learn's, about its own version
        return pickle.loads(lzma.decompress(path.read_bytes()))


@pytest.fixture(scope="module")
def stored():
    return unpickled("release_0.1.0")


@pytest.fixture(params=["pickle", "file", "file saved again"])
def formula_fit(request, tmp_path):
    def opened(formula):
        results, path = unpickled("release_0.1.0_formulas")[formula], tmp_path / "stats.npz"
        if request.param == "pickle":
            return pickle.loads(results["fit"]), results["predicted"]
        path.write_bytes(results["file"])
        if request.param == "file saved again":
            lmfast.load(path).save(path)
        with unwarned():
            return lmfast.ols(lmfast.load(path)), results["predicted"]

    return opened


def same_tables(old, new):
    assert list(old) == list(new)
    for name, column in new.items():
        if column.dtype.kind == "f":
            close(old[name], column, atol=1e-9)
        else:
            assert np.array_equal(old[name], column)


def predictions(result, name):
    model = result.select() if isinstance(result, lmfast.ModelPath) else result
    if name in ("clustered formula", "subsets"):
        return model.predict(frame)
    rows = {
        "robust aliased groups": X[:, [0, 0, 1, 2]],
        "robust responses on few rows": SHORT[:, :9],
    }
    keys = {"by": groups[:20]} if name.endswith("groups") else {}
    return model.predict(rows.get(name, X)[:20], **keys)


@pytest.mark.filterwarnings("ignore::lmfast.RankWarning")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("used", [False, True])
def test_a_pickle_of_0_1_0_gives_what_the_call_gives_now(stored, name, used):
    old, new = stored[name][used], CALLS[name]()
    assert type(old) is type(new)
    if hasattr(new, "predict") or hasattr(new, "select"):
        close(predictions(old, name), predictions(new, name))
    if hasattr(new, "table"):
        same_tables(old.table(), new.table())
        assert repr(pickle.loads(pickle.dumps(old))) == repr(old)
        assert old.table().notes == new.table().notes
    if isinstance(new, lmfast.Fit | lmfast.SufficientStats) and new.keys is not None:
        same_tables(old[-1].table(), new[-1].table())


def test_errors_that_cannot_be_corrected_are_nan(stored):
    with pytest.warns(UserWarning, match="0.1.0 had them wrong"):
        fits = pickle.loads(stored["beyond repair"])
    assert np.isnan(fits.stderr).all()
    close(fits.coef[:, [0, 1, 3]], lmfast.ols(X[:, :2], Y).coef)


@pytest.mark.parametrize("formula", released_formulas.SOUND)
def test_a_formula_of_0_1_0_predicts_as_it_did(formula_fit, formula):
    fit, expected = formula_fit(formula)
    close(fit.predict(released_formulas.frame[:9]), expected)


@pytest.mark.parametrize(
    "formula", released_formulas.FAULTY + released_formulas.FAULTY_OUTSIDE_PANDAS
)
def test_a_formula_that_0_1_0_misread_opens_but_does_not_predict(formula_fit, formula):
    fit, frame = formula_fit(formula)[0], released_formulas.frame
    assert fit.nobs == len(frame)
    with pytest.raises(ValueError, match=r"0\.1\.0 may have fitted .* wrongly"):
        fit.predict(frame if formula in released_formulas.FAULTY else pl.from_pandas(frame))
