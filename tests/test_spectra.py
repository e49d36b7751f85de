"""Held-out predictions, distances and the plots of a calibration."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import close, copies, lstsq, regression, reloaded, with_ones
from scipy import stats

import lmfast

METHODS = ["cp_sweep", "pcr", "pls", "ridge", "lasso", "stepwise", "best_subsets"]


@pytest.fixture(scope="module")
def from_r():
    table = pd.read_csv(Path(__file__).parent / "saved" / "calibration.tsv", sep="\t")
    return table.iloc[:, :40].set_axis(np.arange(900, 980, 2), axis=1), table.y, table


def mixtures(rng, p):
    """Draws rows that mix three spectra, and one's amount."""
    pure = rng.standard_normal((3, p)) * [[1], [0.7], [0.4]]

    def draw(n):
        amounts = rng.standard_normal((n, 3))
        X = 1 + amounts @ pure + 0.3 * rng.standard_normal((n, p))
        return X, amounts.sum(axis=1) + 0.2 * rng.standard_normal(n)

    return draw


@pytest.mark.parametrize("name", ["pcr", "pls"])
def test_against_rs_pls(from_r, name):
    (X, y, r), method = from_r, getattr(lmfast, name)
    path = method(X, y, max_size=5, scale=False, cv="loo")
    close(path.at(3).held_out(X, y), r[f"{name}_loo"])
    close(path.table()["cv_rmse"][3], r[f"{name}_rmse"][0])
    close(method(X, y, cv=r.fold).at(3).held_out(X, y), r[f"{name}_folds"])
    table = path.at(3).distances(X)
    close(table["t2"], r[f"{name}_t2"])
    close(table["q"], r[f"{name}_q"])
    close(path.at(3).transform(X), path.transform(X)[:, :3])


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("cv", [4, "loo", "labels"])
def test_held_out_errors_give_cv_mse_also_after_saving(rng, name, cv):
    X, y = regression(rng, 30, 4)
    X[3, 1] = y[7] = np.nan
    sides = {"weights": rng.uniform(0.5, 2, 30), "freq": rng.integers(0, 3, 30)}
    cv = rng.choice([*"abc"], 30) if cv == "labels" else cv
    path = getattr(lmfast, name)(X, y, cv=cv, seed=3, missing="drop", **sides)
    shares = sides["weights"] * sides["freq"] * ~np.isnan(X.sum(axis=1) + y)
    for model in path[1], *copies(path[-2]):
        errors = y - model.held_out(X, y, **sides)
        assert np.array_equal(np.isnan(errors), shares == 0)
        close(np.nansum(shares * errors**2) / shares.sum(), path.cv_mse[model.index])


def test_a_row_of_high_leverage_is_left_out_by_refitting(rng):
    X, y = regression(rng, 20, 3)
    X[4] *= 1e5
    expected = [with_ones(X)[i] @ lstsq(np.delete(X, i, 0), np.delete(y, i))[0] for i in range(20)]
    close(lmfast.cp_sweep(X, y, cv="loo")[-1].held_out(X, y), expected, 1e-8)


def test_held_out_with_named_columns_groups_and_chunks(rng):
    X, y = regression(rng, 40, 2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y, w=1 + y**2, fold=np.arange(40) % 3)
    expected = lmfast.cp_sweep(X, y, weights=frame.w, cv=frame.fold)[2].held_out(
        X, y, weights=frame.w
    )
    for data in frame, [frame[:25], frame[25:]]:
        model = lmfast.cp_sweep("y ~ a + b", data=data, weights="w", cv="fold")[2]
        close(model.held_out(frame), expected)
    by, folds = np.arange(40) // 20, np.arange(40) % 3
    models = lmfast.cp_sweep(X, y, by=by, cv=folds).at(2)
    alone = lmfast.cp_sweep(X[20:], y[20:], cv=folds[20:])[2].held_out(X[20:], y[20:])
    close(models[1].held_out(X[20:], y[20:], cv=folds[20:]), alone)
    with pytest.raises(ValueError, match="needs each row's fold"):
        models[1].held_out(X[20:], y[20:])


def test_held_out_refuses_other_rows(rng):
    X, y = regression(rng, 30, 4)
    model = lmfast.pls(X, y, cv=5)[2]
    for other in (X[1:], y[1:]), (X, y + 1), (X[:, ::-1], y), (X, y[::-1]):
        with pytest.raises(ValueError, match="not the rows and weights"):
            model.held_out(*other)
    with pytest.raises(ValueError, match="in the order"):
        model.held_out(X[::-1], y[::-1])
    with pytest.raises(ValueError, match="has no weights"):
        model.held_out(X, y, weights=y**2)
    with pytest.raises(ValueError, match="whose folds were labels"):
        model.held_out(X, y, cv=y > 0)
    with pytest.raises(ValueError, match="needs cross-validation"):
        lmfast.pls(X, y)[2].held_out(X, y)


@pytest.mark.parametrize(
    ("name", "n", "p", "size", "sets"),
    [
        ("pcr", 400, 12, 3, 8),
        ("pcr", 400, 12, 7, 8),
        ("pls", 25, 150, 3, 12),
        ("pcr", 40, 90, 5, 6),
    ],
)
def test_about_5_percent_of_new_rows_are_flagged(rng, name, n, p, size, sets):
    flagged = []
    for _ in range(sets):
        draw = mixtures(rng, p)
        model, new = getattr(lmfast, name)(*draw(n), max_size=size).at(size), draw(500)[0]
        table = model.distances(new)
        flagged.append([np.mean(table[x] > table[f"{x}_limit"]) for x in ("t2", "q")])
        flagged[-1].append(table["outlier"].mean())
        assert model.distances(100 * new, level=0.999)["outlier"].all()
    t2, q, either = np.mean(flagged, axis=0)
    assert 0.025 < either < 0.08
    assert 0.01 < min(t2, q) <= max(t2, q) < 0.05


def test_with_every_component_t2_has_hotellings_limit(rng):
    X, y = regression(rng, 30, 4)
    table = lmfast.pcr(X, y).at(4).distances(X, 0.9)
    close(table["t2_limit"], 4 * (30**2 - 1) / (30 * 26) * stats.f.ppf(0.9, 4, 26))
    assert not table["q"].any()
    twice = np.column_stack([X, X[:, 0]])
    model = lmfast.pcr(twice, y).at(4)
    assert (model.distances(twice)["q"] <= model.distances(twice)["q_limit"]).all()
    assert model.distances(twice + np.eye(5)[4] * 1e-4)["outlier"].all()


def test_limits_depend_only_on_the_rows(rng):
    X, y = mixtures(rng, 8)(150)
    model = lmfast.pls(X, y).at(3)
    chunks = lmfast.pls([(X[100:], y[100:]), (X[:100], y[:100])]).at(3)
    others = lmfast.pls(1e3 * X + 5, y / 7, weights=np.full(150, 3)).at(3).distances(1e3 * X + 5)
    for table in others, *(other.distances(X) for other in (chunks, *copies(model))):
        for name, values in model.distances(X).items():
            close(table[name], values, 1e-8)


@pytest.mark.parametrize("method", [lmfast.pcr, lmfast.pls])
def test_limits_scale_columns_whose_variance_is_already_1(rng, method):
    """As those of a balanced design of ±1 are. Its training sets are not balanced."""
    for _ in range(5):  # since rounding leaves some variances just off 1
        X = rng.permuted(np.tile([[1.0], [-1.0]], (8, 5)), axis=0)
        y = rng.standard_normal(16)
        given, doubled = (method(k * X, y).at(2).distances(k * X) for k in (1, 2))
        for name in "t2_limit", "q_limit":
            close(given[name], doubled[name], 1e-8)


def test_distances_refuse(rng):
    X, y = mixtures(rng, 30)(12)
    model = lmfast.pls(X, y).at(2)
    gapped = np.where(np.eye(12, 30) * (np.arange(30) == 1), np.nan, X)
    assert np.isnan(model.distances(gapped, missing="drop")["q"]).tolist() == [0, 1] + [0] * 10
    for call, message in [
        (lambda: model.distances(gapped), "missing value at row 1"),
        (lambda: model.distances(X, 0.05), "pass level=0.95"),
        (lambda: lmfast.pls(X, y).at(5).distances(X), "at least 13 rows"),
        (lambda: lmfast.pls(X, y, intercept=False).at(2).distances(X), "need an intercept"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(AttributeError, match="Only pcr and pls"):
        lmfast.ridge(X, y)[3].distances(X)


def test_plots_show_the_models_numbers(from_r):
    X, y, _ = from_r
    path = lmfast.pls(X, y.rename("$a^$"), cv=4)
    model, wavelengths = path.at(3), np.arange(900, 980, 2)
    table = model.distances(X)
    prefixed = lmfast.pls(X.add_prefix("nm").iloc[:, ::-1], y).at(3)
    for ax, *expected in [
        (model.plot(), wavelengths, model.coef[1:]),
        (prefixed.plot(), wavelengths, model.coef[1:]),
        (model.plot("vip"), wavelengths, path.vip[3]),
        (model.plot("scores", X), *model.transform(X).T[:2]),
        (model.plot("predicted", X, y), y, model.predict(X)),
        (model.plot("held_out", X, y), y, model.held_out(X, y)),
        (table.plot(), table["t2"], table["q"]),
    ]:
        ax.figure.draw_without_rendering()  # which would fail on the name, as mathematics
        points = ax.lines[-1].get_xydata()
        close(points[points[:, 0].argsort()], np.transpose(expected)[np.argsort(expected[0])])
    names = ["$x^$", "_b", "3"]
    ax = lmfast.ridge(X.iloc[:, :3], y, names=names)[50].plot()
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == names
    with pytest.raises(TypeError, match="needs rows"):
        model.plot("scores")
    plt.close("all")


@pytest.mark.parametrize("name", ["cp_sweep", "ridge", "pcr", "pls"])
@pytest.mark.parametrize("cv", [3, "loo"])
@pytest.mark.parametrize("gaps", [False, True])
def test_many_responses_are_held_out_as_each_alone(rng, name, cv, gaps):
    X, y = regression(rng, 20, 5)
    Y = np.column_stack([y, X[:, 0], -X[:, 4]]) + rng.standard_normal((20, 3))
    Y[2, 1] = np.nan if gaps else 0
    options = {"cv": cv, "missing": "drop"} | (
        {"penalties": [30, 3, 0.3]} if name == "ridge" else {}
    )
    models = getattr(lmfast, name)(X, Y, **options).select()
    values = reloaded(models).held_out(X, Y)
    for j, model in enumerate(models):
        alone = getattr(lmfast, name)(X, Y[:, j], **options)[model.index]
        close(values[:, j], alone.held_out(X, Y[:, j]))
        close(values[:, j], model.held_out(X, Y[:, j]))


@pytest.mark.parametrize(("n", "p"), [(400, 10), (60, 100)])
def test_the_distances_of_batches(rng, n, p):
    draw = mixtures(rng, p)
    (X, y), new = draw(n), draw(2000)[0]
    Y = np.column_stack([y, X[:, 0] + rng.standard_normal(n)])
    models, alone = lmfast.pls(X, Y, max_size=3).at(3), lmfast.pls(X, y, max_size=3).at(3)
    for name, values in alone.distances(new).items():
        close(models[0].distances(new)[name], values, 1e-7)
    with pytest.raises(ValueError, match="Take one"):
        models.distances(new)
    joint = lmfast.pls(X, Y, max_size=3, joint=True).at(3)
    table = reloaded(joint).distances(new)
    close(table["t2"], (joint[0].transform(new) ** 2 / joint[0].transform(X).var(0, ddof=1)).sum(1))
    assert 0.015 < table["outlier"].mean() < 0.09
    with pytest.raises(ValueError, match="whole batch"):
        joint[0].distances(new)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_distances_that_a_float_cannot_hold_are_refused(rng, unit):
    X, y = regression(rng, 40, 6)
    with pytest.raises(ValueError, match="Rescale the columns"):
        lmfast.pls(X * unit, y, scale=False).at(2).distances(X * unit)


def test_held_out_allows_for_the_rounding_of_a_column_with_an_offset(rng):
    X = rng.integers(-99, 99, (64, 3)) / 64
    X, y = X + np.array([0, 2**27, 0]), X.sum(axis=1)
    close(lmfast.ridge(X, y, cv=3, penalties=[1e-7])[0].held_out(X, y), y, atol=1e-7)


def test_predictions_are_plotted_against_one_response(rng):
    X, y = regression(rng, 40, 6)
    model = lmfast.pls(X, y).at(2)
    close(model.plot("predicted", X, y).lines[1].get_xdata().sum(), y.sum())
    with pytest.raises(ValueError, match="one dimension"):
        model.plot("predicted", X, np.column_stack([y, y]))
    plt.close("all")


@pytest.mark.parametrize(("name", "seed"), [("pls", 4), ("pls", 101), ("pcr", 63), ("ridge", 115)])
def test_held_out_knows_its_rows_where_rounding_moves_the_errors(name, seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(8, 30), rng.integers(4, 30)
    X = (rng.normal(size=(n, p)) + 3 * (seed % 2)).astype(np.float32)
    y, w = X[:, :3].sum(axis=1) + rng.normal(size=n), 10 ** rng.uniform(-8, 8, n)
    path = getattr(lmfast, name)(X, y, weights=w, cv=4)
    for index in range(len(path) // 2, len(path), 1 + len(path) // 20):
        assert np.isfinite(path[index].held_out(X, y, weights=w)).all()
    with pytest.raises(ValueError, match="in the order"):
        path[len(path) // 2].held_out(X[::-1], y[::-1], weights=w[::-1])


@pytest.mark.parametrize(("n", "p"), [(200, 8), (40, 60)])
@pytest.mark.parametrize("cv", [4, "loo"])
def test_joint_pls_with_a_gap_that_all_responses_share(rng, n, p, cv):
    X, y = mixtures(rng, p)(n)
    Y, kept = np.column_stack([y, X[:, 0] + rng.standard_normal(n)]), np.arange(n) != 5
    Y[5], options = np.nan, {"joint": True, "max_size": 3, "cv": cv}
    model = lmfast.pls(X, Y, missing="drop", **options).at(3)
    whole = lmfast.pls(X[kept], Y[kept], **options).at(3)
    close(model.held_out(X, Y)[kept], whole.held_out(X[kept], Y[kept]))
    assert np.isnan(model.held_out(X, Y)[5]).all()
    found, expected = model.distances(X), whole.distances(X)
    for name in "t2", "q":
        close(found[name], expected[name])
        close(found[f"{name}_limit"], expected[f"{name}_limit"], rtol=0.15)  # other rotations


def test_a_lone_repeated_row_is_held_out_from_its_twins():
    X, y, freq = np.array([[1.0, 2, 3], [4, 6, 5]]), np.array([7.0, 9]), [3, 0]
    model = lmfast.pls(X, y, freq=freq, cv="loo")[0]
    np.testing.assert_array_equal(model.held_out(X, y, freq=freq), [7, np.nan])
