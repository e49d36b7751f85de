"""Cross-validation of the lasso and the elastic net, with a fold on each thread.

A training set is never merged. Its rows are the other folds' roots, where they lie, and those of
the gaps between their means.
"""

from collections.abc import Sequence

import numpy as np

from lmfast.core.moments import Moments
from lmfast.core.numerics import FloatArray, norm
from lmfast.core.progress import Progress
from lmfast.core.threads import default_threads
from lmfast.methods.lasso import Sparse
from lmfast.methods.models import column_scales
from lmfast.methods.net import Ladder, Net, Units, solve
from lmfast.sources.wide import hold_out

_MOST_FOLDS = 32  # with more, tall folds' roots are far deeper together than merged
_FEWEST_AT_ONCE = 2**18  # numbers in the rows of gaps: small problems go in one call


def fold_misses(models: Sparse, folds: Sequence[Moments]) -> FloatArray | None:
    """Folds × models: the length of each fold's errors under the fit of the others. None if the
    training sets must be merged and fitted in full."""
    whole, rows = models.problem, sum(fold.depth + 1 for fold in folds)
    if whole.absorbs or (len(folds) > _MOST_FOLDS and rows > 2 * whole.moments.columns):
        return None
    ladder = Ladder(models.penalty, models.largest)
    if not ladder.is_whole or models.largest == 0:
        return None
    lengths = np.array([norm(fold.root, axis=0) for fold in folds])
    residuals = np.empty((len(folds), len(models.penalty)))
    threads = whole.threads or default_threads()
    together = threads * max(1, _FEWEST_AT_ONCE // (threads * lengths.size))
    with Progress("cross-validating") as progress:
        for first in range(0, len(folds), together):
            progress.show(first, len(folds))
            nets, y_units = [], []
            for fold in range(first, min(first + together, len(folds))):
                outline, fitted, held = hold_out(folds, lengths, fold, whole.intercept)
                training = whole.on(outline)
                if training.total == 0:
                    return None
                units = Units(training, column_scales(training, models.scale))
                nets.append(Net(units, ladder, models.l1_ratio, fitted, held))
                y_units.append(units.y)
            solve(nets, threads)
            for fold, (net, unit) in enumerate(zip(nets, y_units, strict=True), first):
                if not np.isfinite(net.residuals).all():
                    return None
                residuals[fold] = net.residuals[ladder.order] * unit
    return residuals
