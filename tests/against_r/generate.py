"""Draws formulas, and stores what R's ``lm`` makes of them for ``test_formulas_against_r.py``.

    python tests/against_r/generate.py

It needs ``Rscript`` 4.1 or later. It never runs lmfast, so no formula is chosen for passing.

Transforms that learn (scale, center, poly, bs) do so from the rows that are fitted, but in R from
all rows. So R is given only the rows that it would keep.

Nothing that lmfast refuses is drawn: the operands of a product are distinct, a power is of a sum,
only terms that are there are removed, and the intercept is set outside brackets.

lmfast reads ``a %in% b`` as formulaic does: as ``b + b:a``, binding like ``*``. In R it is ``a:b``
alone, and binds more tightly. So it is drawn only beside ``b``, and never next to ``*`` or ``/``.

``answers.R`` leaves a formula out by these rules:

    size     The rank is 0, or there are not 10 more rows than columns.
    rank     With columns of length 1, a singular value is between 1e-12 and 1e-5, so that the rank
             is a matter of tolerance.
    removed  R drops rows for gaps in a variable that no term has, as x in ``. - x``. lmfast keeps
             them.
    margins  R's columns span less than a dummy for every cell of each term would. R takes a margin
             to be present if an earlier term merely contains it: in ``x:z + x:g``, one level of g
             gets no slope. lmfast gives the whole span.
"""

import collections
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
SAVED = HERE.parent / "saved"
SEED, COUNT, ROWS, PROJECTIONS = 1, 500, 80, 3

# Each is lmfast's spelling and then, if it differs, R's.
RESPONSES = [
    *["y"] * 6,
    "log(y)",
    "np.sqrt(y) @ sqrt(y)",
    "I(1 / y)",
    "I(y - 2 * z)",
    "scale(y)",
    "I(y > 3)",
]
NUMBERS = [
    *["x", "z", "w", "k"] * 4,
    "log(w)",
    "np.log(w + 1) @ log(w + 1)",
    "sqrt(w)",
    "exp(z)",
    "exp(-abs(x))",
    "I(x ** 2) @ I(x^2)",
    "I(x * z)",
    "I(x + z)",
    "I(z / w)",
    "{z - k} @ I(z - k)",
    "I(b * x)",
    "I(b + (z > 0))",
    "scale(x)",
    "scale(log(w))",
    "center(z)",
    "center(x)",
    "poly(x, 2)",
    "poly(z, 3)",
    "poly(w, 2, raw=True) @ poly(w, 2, raw=TRUE)",
    "bs(x, df=4)",
    "bs(z, df=3, degree=1)",
    "bs(w, df=4, degree=2, include_intercept=True) @ bs(w, df=4, degree=2, intercept=TRUE)",
    "bs(z, knots=[0], degree=2) @ bs(z, knots=0, degree=2)",
    "np.where(x > 0, x, 0) @ ifelse(x > 0, x, 0)",
    "np.where(z > 0, w, x) @ ifelse(z > 0, w, x)",
    "np.where(g == 'a', z, 1) @ ifelse(g == 'a', z, 1)",
    "np.where(b, 1, z) @ ifelse(b, 1, z)",
    "np.maximum(x, z) @ pmax(x, z)",
]
FACTORS = [
    *["g", "h", "f", "b"] * 4,
    *["C(k) @ factor(k)"] * 3,
    "C(g) @ factor(g)",
    "C(b) @ factor(b)",
    "C(g, Sum) @ C(g, contr.sum)",
    "C(f, Sum) @ C(f, contr.sum)",
    "C(h, Helmert) @ C(h, contr.helmert)",
    "C(k, Helmert) @ C(factor(k), contr.helmert)",
    "C(g, Poly) @ C(g, contr.poly)",
    "C(k, Poly) @ ordered(k)",
    "C(h, Treatment('r')) @ relevel(h, 'r')",
    "I(x > 0)",
    "I(k == 2)",
    "I(g != 'b')",
    "I((x > 0) & (w > 1))",
    "I((z < 0) | (h == 'p'))",
    "np.where(w > 1, 'high', 'low') @ factor(ifelse(w > 1, 'high', 'low'))",
]
# A capital stands for a variable, and no two in a shape for the same one.
SHAPES = [
    *["A"] * 10,
    *["A:B", "A*B"] * 4,
    *["A/B", "A + A:B"] * 2,
    *"A:B:C  A*B*C  A*B:C  A:B*C  A/B/C  A/B:C  A*B/C  A/B*C  A:B + A:C".split("  "),
    *"(A + B):C  A*(B + C)  (A + B)/C  A/(B + C)  A/(B*C)  (A + B):(C + D)".split("  "),
    *"(A + B)^2  (A + B + C)^2  (A + B + C)^3  (A + B:C)^2  (A + B)^2:C".split("  "),
    *"A*B - A  A*B - B:A  A*B*C - A:B:C  (A + B + C)^2 - A:C  (A*B - B):C".split("  "),
    *"A*B*C - (A + B)  A/B - A  A + B - A + A:B".split("  "),
    *"B + A %in% B  B + C + A %in% (B + C)  C + (A + B) %in% C  C + A:B %in% C".split("  "),
]
DOTS = [".", ".", ". - x", ". - k", ". - f - b", ". - (g + h)", ".:k", ".*b", "(. - g - h - f)^2"]
INTERCEPTS = [*["{}"] * 8, "0 + {}", "{} - 1", "-1 + {}", "{} + 0", "1 + {}", "0 + {} + 1"]


def frame():
    rng = np.random.default_rng(SEED)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=ROWS).round(3),
            "z": rng.uniform(-2, 2, ROWS).round(3),
            "w": rng.lognormal(0, 0.6, ROWS).round(3),
            "k": rng.choice([1, 2, 5], ROWS),
            "b": rng.random(ROWS) < 0.5,
            "f": rng.choice(["no", "yes"], ROWS),
            "g": rng.choice([*"abcd"], ROWS),
            "h": rng.choice([*"pqr"], ROWS),
        }
    )
    data.loc[(data.g == "d") & (data.h == "r"), "h"] = "q"  # an empty cell
    data["y"] = np.exp(1 + data.x / 4 + data.b / 3 + rng.normal(0, 0.4, ROWS)).round(3)
    for name in "yxwgh":
        data.loc[rng.choice(ROWS, 3, replace=False), name] = np.nan
    return data


def spellings(text):
    ours, _, theirs = text.partition(" @ ")
    return ours, theirs or ours


def draw(rng):
    """One formula, in both spellings. Its parts share four variables, so that their terms meet."""
    pool = []
    while len(pool) < 4:
        if (one := spellings(rng.choice(rng.choice([NUMBERS, FACTORS])))) not in pool:
            pool.append(one)
    parts = [(rng.choice(DOTS),) * 2] if rng.random() < 0.1 else []
    for shape in rng.choices(SHAPES, k=rng.randint(1, 3) - len(parts)):
        sides = zip(*rng.sample(pool, 4), strict=True)
        parts.append([shape.translate(dict(zip(b"ABCD", side, strict=True))) for side in sides])
    response, intercept = spellings(rng.choice(RESPONSES)), rng.choice(INTERCEPTS)
    return tuple(
        f"{left} ~ {intercept.format(' + '.join(right))}"
        for left, right in zip(response, zip(*parts, strict=True), strict=True)
    )


def ask_r(data, formulas):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "data.csv"), Path(folder, "formulas.txt")
        data.assign(b=data.b.map({True: "TRUE", False: "FALSE"})).to_csv(paths[0], index=False)
        paths[1].write_text("\n".join(formulas) + "\n")
        lines = subprocess.check_output(["Rscript", HERE / "answers.R", *paths], text=True)
    return [line.split() for line in lines.splitlines()]


def main():
    data, rng = frame(), random.Random(SEED)
    formulas = list(dict.fromkeys(draw(rng) for _ in range(2 * COUNT)))
    answers = ask_r(data, [theirs for _, theirs in formulas])
    # The test has these too. Any error in the fitted values moves their products with them.
    directions = np.sin(np.outer(np.arange(1, PROJECTIONS + 1), np.arange(1, ROWS + 1) ** 2))
    cases, verdicts = [], collections.Counter()
    for (ours, theirs), (verdict, *numbers) in zip(formulas, answers, strict=True):
        verdicts[verdict] += 1
        if verdict == "ok":
            fitted = np.array(numbers[1:], float)
            dropped = np.packbits(np.isnan(fitted)).tobytes().hex()
            cases.append([ours, theirs, numbers[0], dropped, *directions @ np.nan_to_num(fitted)])
        if len(cases) == COUNT:
            break
    columns = ["formula", "in_r", "rank", "dropped", *(f"p{i}" for i in range(PROJECTIONS))]
    data.to_csv(SAVED / "against_r_data.csv", index=False)
    pd.DataFrame(cases, columns=columns).to_csv(
        SAVED / "against_r_answers.tsv", sep="\t", index=False, float_format="%.13g"
    )
    print(dict(verdicts))


if __name__ == "__main__":
    main()
