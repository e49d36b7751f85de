"""No mistake in Python reaches memory: each argument of each real call is spoiled in turn."""

import copy

import numpy as np
import pytest
from helpers import close, regression

import lmfast
from lmfast.core import _lmcore
from lmfast.core.moments import Moments
from lmfast.core.problem import Problem
from lmfast.data.cells import Cells, Maps
from lmfast.data.columns import Coded
from lmfast.data.rows import Rows
from lmfast.methods.meat import Estimator
from lmfast.methods.net import Net
from lmfast.methods.subsets import Choice
from lmfast.methods.terms import Terms
from lmfast.sources.dummies import LevelMeans

TAKE_NO_BUFFER = ("kernels", "use_kernel")
FUNCTIONS = [
    name
    for name, value in vars(_lmcore).items()
    if type(value) is type(_lmcore.solve) and name not in TAKE_NO_BUFFER and name[0] != "_"
]
# The fields that the binding reads.
FIELDS = {
    Rows: ["arrays", "weights", "index"],
    Cells: ["starts", "ends", "responses", "owners"],
    Maps: ["centre", "matrix"],
    Estimator: ["lags", "most_leverage"],
    LevelMeans: ["weights", "high", "low", "contrasts"],
    Net: ["rows", "scales", "lengths", "l1", "l2", "places", "slopes", "residuals"],
    Moments: ["data"],
    Problem: ["moments", "roundoff"],
    Choice: ["terms", "problem", "gain", "cost"],
    Terms: ["term_starts", "parent_starts", "parents", "forced"],
}
# Arguments whose length is theirs to choose, so that a shorter one is no mistake.
FREE_LENGTH = {
    ("project", 2),
    ("stepwise", 4),
    ("sort_groups", 1),
    ("flag_codes", 0),
    ("flag_codes", 1),
    ("connect", 3),
    ("connect", 4),
    ("best_subsets", 4),
    ("exchange", 1),
    ("orthonormalise", 0),
}
# Matrices that may be laid out in any way.
ANY_STRIDES = {("spreads", 0), ("spreads", 1), ("wald", 0), ("wald", 1), ("wald", 2)}


def use_everything():
    rng = np.random.default_rng(0)
    X, y = regression(rng, 60, 3)
    g, w, Y = np.arange(60) % 4, rng.uniform(1, 2, 60), rng.standard_normal((60, 40))
    Y[3, 3] = np.nan
    lmfast.ols(X, y, weights=w, cov="cluster", clusters=g * 0.5).predict_interval(X, weights=w)
    lmfast.ols(X, y, by=g.astype(str).astype(object)).predict(X, by=g.astype(str))
    lmfast.ols(X, y, by=g).diagnostics(X, y, by=g)
    assert lmfast.ols(X, Y[:, 4:], cov="HC3").test(["x0", "x1"]).fvalue.size
    lmfast.ols(X, Y, missing="drop")
    lmfast.rolling(X, y, window=9, half_life=5, by=g)
    assert lmfast.ols(X, np.tile(Y, 10), missing="drop").pvalues.size
    lmfast.cp_sweep(X, y, by=g, cv=3)
    lmfast.ridge(X, y, cv="loo")
    lmfast.pls(X, y, cv=3, intercept=False)
    lmfast.pcr(*regression(rng, 140, 130), max_size=2)
    lmfast.ridge(*regression(rng, 50, 40), penalties=[1, 2])
    smooth = rng.standard_normal((70, 90)).cumsum(axis=1)
    assert lmfast.pcr(smooth, smooth[:, 0]).x_weights.size
    lmfast.lasso(X, y)
    lmfast.elastic_net(X, y)
    lmfast.screen(X, Y[:, 4:], max_pvalue=0.01)
    lmfast.ols(X, y, absorb=[np.arange(1, 61) // 2, g])
    lmfast.ols("y ~ C(g, Sum)", data={"y": np.tile(y, 100), "g": np.arange(6000) % 60})
    lmfast.best_subsets(*regression(rng, 60, 25), max_size=2).select()
    terms = {"a": [0], "b": [1], "a:b": [2]}
    lmfast.stepwise(X, y, direction="both", terms=terms)
    lmfast.best_subsets(X, y, best_by="cp", terms=terms)


@pytest.fixture(scope="module")
def calls():
    """The arguments of each function's last call."""
    seen = {}

    def recording(name, function):
        def call(*arguments):
            seen[name] = copy.deepcopy(arguments)
            return function(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in FUNCTIONS:
            patch.setattr(_lmcore, name, recording(name, getattr(_lmcore, name)))
        use_everything()
    return seen


def spoiled(value, in_place=False):
    """Columns that are read ``in_place`` may have any real type."""
    if isinstance(value, np.ndarray) and value.size:
        yield "shorter", value[:-1].copy()
        yield "another type", np.zeros_like(value, complex if in_place else np.int32)
        if not in_place and value.size > 1:
            yield "strided", np.repeat(value[..., None], 2, axis=-1)[..., 0]
    elif isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        yield from ((how, [bad, *value[1:]]) for how, bad in spoiled(value[0], True))
    elif isinstance(value, list) and value and isinstance(value[0], tuple):  # factors
        for place, part in enumerate(value[-1]):
            for how, bad in spoiled(part):
                pair = (bad, value[-1][1]) if place == 0 else (value[-1][0], bad)
                yield how, [*value[:-1], pair]
    elif isinstance(value, list) and value and isinstance(value[0], Net):
        yield from ((how, [bad]) for how, bad in spoiled(value[0]))
    for field in FIELDS.get(type(value), ()):
        for how, bad in spoiled(getattr(value, field), field == "weights"):
            if isinstance(value, tuple):
                yield f"{field} {how}", value._replace(**{field: bad})
            else:
                other = copy.copy(value)
                other.__dict__[field] = bad
                yield f"{field} {how}", other


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_wrong_size_or_type_is_refused(calls, name):
    tried = 0
    for place, argument in enumerate(calls[name]):
        for how, bad in spoiled(argument):
            if how == "shorter" and (name, place) in FREE_LENGTH:
                continue
            if how == "strided" and (name, place) in ANY_STRIDES:
                continue
            arguments = [*calls[name][:place], bad, *calls[name][place + 1 :]]
            with pytest.raises(ValueError, match=r"called wrongly|contiguous"):
                getattr(_lmcore, name)(*arguments)
            tried += 1
    assert tried >= 2


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nothing_read_only_is_written(calls, name):
    for place in range(len(calls[name])):
        arguments = copy.deepcopy(calls[name])
        array = arguments[place].data if isinstance(arguments[place], Moments) else arguments[place]
        if not isinstance(array, np.ndarray):
            continue
        before = array.tobytes()
        array.setflags(write=False)
        try:
            getattr(_lmcore, name)(*arguments)
        except ValueError as error:
            assert "read-only" in str(error)  # noqa: PT017
        assert array.tobytes() == before


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("sort_groups", 0),
        ("flag_codes", 0),
        ("accumulate_windows", 1),
        ("accumulate_windows", 2),
        ("select", 1),
    ],
)
@pytest.mark.parametrize("value", [-2, 2**50, -(2**63), 2**63 - 1])
def test_an_index_out_of_range_is_refused(calls, name, place, value):
    arguments = copy.deepcopy(calls[name])
    arguments[place][-1] = value
    with pytest.raises(ValueError, match="out of range"):
        getattr(_lmcore, name)(*arguments)


@pytest.mark.parametrize(("name", "place"), [("meat", 2), ("shared_meats", 5)])
@pytest.mark.parametrize("value", [-2, 2**50])
def test_lags_out_of_range_are_refused(calls, name, place, value):
    arguments = copy.deepcopy(calls[name])
    arguments[place].lags[-1] = value
    with pytest.raises(ValueError, match="out of range"):
        getattr(_lmcore, name)(*arguments)


@pytest.mark.parametrize("field", FIELDS[Cells])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_cells_cannot_point_outside_their_rows_or_members(calls, field, value):
    cells, *others = copy.deepcopy(calls["meat"])
    with pytest.raises(ValueError, match="out of range"):
        _lmcore.meat(cells._replace(**{field: getattr(cells, field) * 0 + value}), *others)


def test_rows_cannot_point_outside_their_arrays(calls):
    rows = calls["check"][0].but(arrays=[np.zeros(60)])
    with pytest.raises(ValueError, match="out of range"):
        _lmcore.check(rows.take(np.array([0, 60])))
    with pytest.raises(ValueError, match="infinite"):
        _lmcore.check(rows.but(arrays=[Coded(np.arange(60), np.zeros(59))]))


def test_windows_where_numpys_default_integer_is_narrow(rng, monkeypatch):
    X, y = regression(rng, 50, 2)
    expected, arange = lmfast.rolling(X, y, window=9, by=y > 2).coef, np.arange
    monkeypatch.setattr(np, "arange", lambda *ends, dtype=np.int32: arange(*ends, dtype=dtype))
    close(lmfast.rolling(X, y, window=9, by=y > 2).coef, expected)
