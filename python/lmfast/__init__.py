"""Fit, compare and select linear models from one pass over the rows."""

from lmfast.errors import RankWarning, SelectionWarning, TooLargeError
from lmfast.inference.estimates import Estimates
from lmfast.inference.fit import Fit
from lmfast.inference.ftest import FTest
from lmfast.inference.nested import f_test
from lmfast.inference.ols import ols
from lmfast.inference.rolling import rolling
from lmfast.inference.screen import screen
from lmfast.inputs.read import DataOptions
from lmfast.kernels import __version__, info
from lmfast.predictor import Predictor
from lmfast.report.table import Table
from lmfast.saving import _unpickle as _unpickle
from lmfast.saving import load
from lmfast.selection.compare import compare
from lmfast.selection.methods import (
    PathOptions,
    best_subsets,
    cp_sweep,
    lasso,
    pcr,
    pls,
    ridge,
    stepwise,
)
from lmfast.selection.model import Model
from lmfast.selection.path import ModelPath
from lmfast.selection.risk import Risk, estimator_mse
from lmfast.sources.opening import accumulate
from lmfast.stats import SufficientStats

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
