"""Absorbed factors."""

import fereg
import numpy as np
import pandas as pd

import lmfast
from jobs.harness import draw, job


def draw_panel(n, firms="at random"):
    """Workers, each seen in ten years, with a firm in each."""
    rng, X, y = draw(n, 10)
    workers, count = n // 10, n // 230
    w, t = np.divmod(np.arange(n), 10)
    if firms == "in turn":
        f = np.arange(n) % count
    elif firms == "near the last":
        moves = np.where(rng.random((workers, 10)) < 0.05, rng.integers(-20, 21, (workers, 10)), 0)
        moves[:, 0] = rng.integers(count, size=workers)
        f = moves.cumsum(axis=1).ravel() % count
    else:
        f = rng.integers(count, size=n)
    y = y + rng.standard_normal(workers)[w] + rng.standard_normal(count)[f]
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, w=w, t=t, f=f)
    return frame.sample(frac=1, random_state=rng) if firms == "shuffled" else frame


PANEL = "y ~ " + " + ".join(f"x{j}" for j in range(10))


def our_slopes(factors, frame, **options):
    fit = lmfast.ols(f"{PANEL} | {factors}", data=frame, **options)
    return {"coef": fit.coef, "stderr": fit.stderr}


@job(
    *(
        (
            f"absorbing {name}{', clustered' * clustered}",
            {"fereg": target},
            factors,
            firms,
            clustered,
        )
        for name, target, factors, firms in [
            ("w", 4, "w", "at random"),
            ("w + t", 3, "w + t", "at random"),
            ("w + t, rows shuffled", 3, "w + t", "shuffled"),
            ("w + f + t, firms at random", 2, "w + f + t", "at random"),
            ("w + f + t, firms in turn", 2, "w + f + t", "in turn"),
            ("w + f + t, few and near moves", 2, "w + f + t", "near the last"),
        ]
        for clustered in (False, True)
    )
)
def absorbing(factors, firms, clustered):
    frame = draw_panel(10**6, firms)
    options = {"cov": "cluster", "clusters": "f"} if clustered else {}

    def theirs():
        vcov = {"CRV1": "f"} if clustered else "iid"
        lean = {"copy_data": False, "store_data": False, "lean": True}
        fit = fereg.feols(f"{PANEL} | {factors}", frame, vcov, **lean)
        # It counts the effects as if their levels were all connected.
        return {"coef": fit.coef()} | ({"stderr": fit.se()} if "f" not in factors else {})

    return {"lmfast": lambda: our_slopes(factors, frame, **options), "fereg": theirs}


@job(
    *(
        (
            f"absorbing {factors}, ten times the rows and levels",
            {"lmfast on a tenth": 1 / 12},
            factors,
        )
        for factors in ("w", "w + t")
    )
)
def absorbed_scaling(factors):
    tenth = draw_panel(10**6)
    # Ten copies with workers of their own have the slopes of one.
    whole = pd.concat(tenth.assign(w=tenth.w + i * 10**5) for i in range(10))
    return {
        "lmfast": lambda: our_slopes(factors, whole),
        "lmfast on a tenth": lambda: {"coef": our_slopes(factors, tenth)["coef"]},
    }
