"""Forward selection among many columns, most of which bounds rule out."""

import numpy as np
import pandas as pd
import pytest

import lmfast


def greedy(X, y, steps, start=()):
    """Forward selection by Gram-Schmidt on every column. A tie goes to the earlier."""
    A = np.column_stack([X, y])
    A -= A.mean(axis=0)
    lengths, order = np.linalg.norm(A[:, :-1], axis=0), []
    for step in range(steps):
        left = np.linalg.norm(A[:, :-1], axis=0)
        gains = (A[:, -1] @ A[:, :-1] / np.where(left > 1e-10 * lengths, left, np.inf)) ** 2
        best = np.flatnonzero(gains >= gains.max() * (1 - 1e-12))[0]
        order.append(start[step] if step < len(start) else best)
        unit = A[:, order[-1]] / left[order[-1]]
        for _ in range(2):
            A -= np.outer(unit, unit @ A)
    return order


def entered(path):
    steps = np.diff(path.coef[:, 1:] != 0, axis=0)
    return steps.argmax(axis=1).tolist()


@pytest.mark.parametrize(("n", "p"), [(61, 99), (61, 100), (61, 700), (333, 270)])
@pytest.mark.parametrize("kind", ["plain", "smooth", "copies", "near copies", "close fit"])
def test_forward_selection_misses_no_column(rng, n, p, kind):
    X = rng.standard_normal((n, p))
    if kind == "smooth":
        X = X.cumsum(axis=1)
    elif "copies" in kind:
        X[:, 50:70] = X[:, :20] + (kind != "copies") * 1e-6 * rng.standard_normal((n, 20))
    X[:, 30] = 1
    y = X[:, :8].sum(axis=1) + (1e-6 if kind == "close fit" else 1) * rng.standard_normal(n)
    order = greedy(X, y, 25)
    assert entered(lmfast.stepwise(X, y, max_size=25)) == order
    assert entered(lmfast.stepwise(X * 2.0 ** rng.integers(-700, 700, p), y, max_size=25)) == order


def test_forward_selection_from_many_forced_columns(rng):
    X, y, forced = rng.standard_normal((200, 3000)), rng.standard_normal(200), list(range(40, 70))
    one, three = (lmfast.stepwise(X, y, force=forced, max_size=45, threads=t) for t in (1, 3))
    assert entered(one) == greedy(X, y, 45, forced)[30:]
    assert np.array_equal(one.coef, three.coef)


def test_after_an_exact_fit_columns_enter_in_order(rng):
    X = rng.standard_normal((80, 300))
    path = lmfast.stepwise(X, 2 * X[:, 200] + X[:, 100], max_size=4)
    assert set(path.terms[-1]) == {"x200", "x100", "x0", "x1"}
    assert path.terms[1] == ("x200",)


def test_a_factor_competes_with_many_columns(rng):
    frame = pd.DataFrame(rng.standard_normal((90, 120))).add_prefix("v")
    frame["g"] = [*"abc"] * 30
    frame["y"] = 9 * frame.v70 + 6 * (frame.g == "b") + frame.v3 + 0.1 * rng.standard_normal(90)
    path = lmfast.stepwise("y ~ " + " + ".join(frame.columns[:-1]), data=frame, max_size=4)
    assert path.terms[1:] == (("v70",), ("v70", "g"), ("v3", "v70", "g"))
