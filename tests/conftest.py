import os
import signal
from pathlib import Path

import matplotlib
import numpy as np
import optional_polars  # noqa: F401
import pandas as pd
import pytest

matplotlib.use("Agg")

SHARED = Path(os.environ.get("LMFAST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        reason = f"the reference data are not at {SHARED}; set LMFAST_DATA to their folder"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return SHARED


@pytest.fixture(scope="session")
def classic(shared):
    return lambda name: pd.read_csv(shared / "classic" / f"{name}.csv")


@pytest.fixture
def d():
    """The small data set whose answers are known as fractions."""
    return pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "z": [0.0, 1] * 3, "y": [1.0, 3, 2, 5, 4, 6]})


@pytest.fixture
def interruptible():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture
def twelve():
    """Twelve rows, with answers from R."""
    return pd.DataFrame(
        {
            "x": np.arange(1.0, 13),
            "z": [3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8],
            "y": [2.0, 7, 1, 8, 2, 8, 1, 8, 12, 9, 14, 15],
            "g": [*"abc"] * 4,
            "h": [*"uuuuuuvvvvvv"],
        }
    )
