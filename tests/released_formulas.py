"""Formula fits that a release stored. Run under that release, this writes the file it is given."""

import io
import lzma
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl

import lmfast

_random = np.random.RandomState(1)  # whose stream is frozen
_x, _z, _y = _random.uniform(1, 9, (3, 60))
_levels = ["low", "mid", "high"]
frame = pd.DataFrame(
    {
        "x": _x,
        "z": _z,
        "y": _y + _x,
        "CD4+": _x**2,
        "CD4-": _z**2,
        "g": [*"abc"] * 20,
        "k": np.arange(60) % 4,
        "p": _z > 3,
        "q": _x > 5,
        "e": pd.Categorical(np.repeat(_levels, 20), _levels, ordered=True),
        "t": pd.date_range("2024-01-05 18:00", periods=60, freq="5h", tz="America/New_York"),
    }
)
SHIFT = 2.5

SOUND = [
    "y ~ x * g + p",
    "y ~ 0 + g:x + C(k)",
    "y ~ (x + z + g)**2 - x:z",
    "y ~ g / x + C(k, Sum) + C(e, Helmert)",
    "y ~ C(g, Treatment('b')) + C(k, levels=[3, 2, 1, 0])",
    "np.log(y) ~ np.sqrt(x) + I(z**2) + {x * z} + I(x > 4)",
    "y ~ scale(x) + center(np.log(z)) + standardize(`CD4+`)",
    "y ~ poly(x, 3) + bs(z, df=4)",
    "y ~ cr(x, df=3):p",
    "y ~ `CD4+` + Q('CD4-') + I(x - SHIFT)",
    "y + z ~ x + g",
    "y ~ I(t.dt.hour) + I(e >= 'mid')",
    "y ~ . - t - e",
]
FAULTY = [
    "y - z ~ x",
    "y ~ x + x**2",
    "scale(y) ~ . - t - e",
    "y ~ center(`CD4+`) * center(`CD4-`)",
    "y ~ I(p + q)",
    "y ~ exp10(x)",
]
FAULTY_OUTSIDE_PANDAS = ["y ~ I(t.dt.hour)"]


def stored(formula, data):
    fit, file = lmfast.ols(formula, data=data), io.BytesIO()
    lmfast.accumulate(formula, data=data).save(file)
    return {"fit": pickle.dumps(fit), "file": file.getvalue(), "predicted": fit.predict(data[:9])}


if __name__ == "__main__":
    results = {formula: stored(formula, frame) for formula in SOUND + FAULTY}
    results |= {text: stored(text, pl.from_pandas(frame)) for text in FAULTY_OUTSIDE_PANDAS}
    with lzma.open(sys.argv[1], "wb") as file:
        pickle.dump(results, file)
