"""Fit, compare and select linear models from one pass over the rows."""

import importlib as _importlib
import typing as _typing

from lmfast.core import signposts as _signposts
from lmfast.core.errors import RankWarning, SelectionWarning, TooLargeError
from lmfast.core.kernels import __version__, info
from lmfast.results.saving import _unpickle as _unpickle
from lmfast.results.saving import load

if _typing.TYPE_CHECKING:
    from lmfast.data.request import DataOptions
    from lmfast.fitting.ols import ols
    from lmfast.fitting.opening import accumulate
    from lmfast.fitting.paths import (
        PathOptions,
        best_subsets,
        cp_sweep,
        elastic_net,
        lasso,
        pcr,
        pls,
        ridge,
        stepwise,
    )
    from lmfast.fitting.risk import estimator_mse
    from lmfast.fitting.rolling import rolling
    from lmfast.fitting.screen import screen
    from lmfast.report.table import Table
    from lmfast.results.compare import compare
    from lmfast.results.estimates import Estimates
    from lmfast.results.fit import Fit
    from lmfast.results.ftest import FTest
    from lmfast.results.model import Model
    from lmfast.results.nested import f_test
    from lmfast.results.path import ModelPath
    from lmfast.results.predictor import Predictor
    from lmfast.results.risk import Risk
    from lmfast.results.stats import SufficientStats

__all__ = [
    "DataOptions",
    "Estimates",
    "FTest",
    "Fit",
    "Model",
    "ModelPath",
    "PathOptions",
    "Predictor",
    "RankWarning",
    "Risk",
    "SelectionWarning",
    "SufficientStats",
    "Table",
    "TooLargeError",
    "__version__",
    "accumulate",
    "best_subsets",
    "compare",
    "cp_sweep",
    "elastic_net",
    "estimator_mse",
    "f_test",
    "info",
    "lasso",
    "load",
    "ols",
    "pcr",
    "pls",
    "ridge",
    "rolling",
    "screen",
    "stepwise",
]

# Each of these modules is imported when one of its names is first used.
_HOMES = {
    name: f"lmfast.{module}"
    for module, names in {
        "data.request": "DataOptions",
        "fitting.ols": "ols",
        "fitting.opening": "accumulate",
        "fitting.paths": "PathOptions best_subsets cp_sweep elastic_net lasso pcr pls ridge "
        "stepwise",
        "fitting.risk": "estimator_mse",
        "fitting.rolling": "rolling",
        "fitting.screen": "screen",
        "report.table": "Table",
        "results.compare": "compare",
        "results.estimates": "Estimates",
        "results.fit": "Fit",
        "results.ftest": "FTest",
        "results.model": "Model",
        "results.nested": "f_test",
        "results.path": "ModelPath",
        "results.predictor": "Predictor",
        "results.risk": "Risk",
        "results.stats": "SufficientStats",
    }.items()
    for name in names.split()
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not _typing.TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            _signposts.missing_from_package(name)
        value = globals()[name] = getattr(_importlib.import_module(_HOMES[name]), name)
        return value
