"""What users stored with a release opens, whole."""

import lzma
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import close
from released import CALLS, X, frame, groups

import lmfast


@pytest.fixture(scope="module")
def stored():
    path = Path(__file__).parent / "saved" / "release_0.1.0.pickle.xz"
    with warnings.catch_warnings(action="ignore"):  # scikit-learn's, about its own version
        return pickle.loads(lzma.decompress(path.read_bytes()))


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
    return model.predict(X[:20], **({"by": groups[:20]} if name == "robust groups" else {}))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("used", [False, True])
def test_a_pickle_of_0_1_0_gives_what_the_call_gives_now(stored, name, used):
    old, new = stored[name][used], CALLS[name]()
    assert type(old) is type(new)
    if hasattr(new, "predict") or hasattr(new, "select"):
        close(predictions(old, name), predictions(new, name))
    if hasattr(new, "table"):
        same_tables(old.table(), new.table())
        assert repr(pickle.loads(pickle.dumps(old))) == repr(old) == repr(new)
    if isinstance(new, lmfast.Fit | lmfast.SufficientStats) and new.keys is not None:
        same_tables(old[-1].table(), new[-1].table())
