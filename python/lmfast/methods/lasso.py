"""The lasso and the elastic net."""

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.frozen import lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import EPSILON, FloatArray, along, doubles, norm, unit_of
from lmfast.core.problem import Problem
from lmfast.core.progress import Progress
from lmfast.methods.models import column_scales, compact_problem
from lmfast.methods.net import Ladder, Net, Units, solve
from lmfast.methods.penalised import GRID_SIZE, Penalised
from lmfast.methods.spectrum import lacking_rank

# With a smaller ridge than this, a Gram matrix's rounding would show in the degrees of freedom.
_LEAST_RIDGE = 1e-5
# A ridge under this share of the other penalty is too near its rounding to tell copies of a column
# how to share a slope.
_LEAST_RIDGE_SHARE = 1e-12


class Sparse(Penalised):
    """Models whose penalty has a share ``l1_ratio`` on |b|₁."""

    def __init__(self, problem: Problem, scale: bool, l1_ratio: float) -> None:
        super().__init__(problem)
        self.scale, self.l1_ratio = scale, l1_ratio
        self.units = Units(problem, column_scales(problem, scale))

    @lazy
    def largest(self) -> float:
        """The least penalty at which every slope is 0."""
        root, scales = self.problem.moments.root, self.units.scales
        # Not by BLAS, whose threads would go on spinning while the solver's work.
        pulls = np.einsum("ij,i->j", root[:, :-1], root[:, -1] * scales[-1]) * scales[:-1]
        pull = abs(pulls).max(initial=0)
        return float(pull * self.units.penalty / self.l1_ratio) if pull > 16 * EPSILON else 0.0

    def _solve_at(self, penalties: FloatArray) -> None:
        """By the solver, and by homotopy where that needs more digits than a Gram matrix has."""
        problem, ladder = self.problem, Ladder(penalties, self.largest)
        check_memory(len(penalties) * problem.moments.columns, "The slopes", "Use fewer penalties.")
        net = Net(self.units, ladder, self.l1_ratio, [problem.moments.root])
        if ladder.is_whole or self.l1_ratio < 1:  # else one homotopy passes them all anyway
            solve([net], problem.threads)
        slopes, residual = net.slopes, net.residuals * self.units.y * (problem.total > 0)
        assert slopes is not None
        if (left := np.isnan(residual)).any():
            slopes[left], residual[left] = _Homotopy(problem, self.units).at(
                ladder.distinct[left], self.l1_ratio
            )
        in_order = np.array_equal(penalties, ladder.distinct)
        self.penalty, self.slopes = penalties, slopes if in_order else slopes[ladder.order]
        self.residual = problem.without_rounding(residual[ladder.order])


class Lasso(Sparse):
    title = "Lasso"

    def __init__(self, problem: Problem, penalties: FloatArray | None, scale: bool) -> None:
        super().__init__(problem, scale, 1.0)
        if penalties is not None:
            self._solve_at(penalties)
            return
        homotopy = _Homotopy(problem, self.units)
        knots, self.slopes = homotopy.knots(0)
        self.penalty = knots * self.units.penalty
        self.residual = problem.without_rounding(homotopy.residuals(self.slopes))

    @lazy
    def df(self) -> FloatArray:
        return doubles(self.size + self.problem.fixed_df)


class ElasticNet(Sparse):
    def __init__(
        self, problem: Problem, penalties: FloatArray | None, scale: bool, l1_ratio: float
    ) -> None:
        super().__init__(problem, scale, l1_ratio)
        self.title = f"Elastic net (l1_ratio {l1_ratio:g})"
        if penalties is None:
            is_wide = problem.nobs - problem.fixed_df <= problem.moments.predictors
            shares = np.geomspace(1, 1e-2 if is_wide else 1e-3, GRID_SIZE)
            penalties = unit_of(self.largest) * shares
        self._solve_at(penalties)

    @lazy
    def _traces(self) -> FloatArray:
        """Of the hat matrix of ridge on each model's active columns, and of its square."""
        used = np.flatnonzero(self.slopes.any(axis=0))
        columns = self.problem.moments.root[:, used] * self.units.scales[used]
        gram = columns.T @ columns if len(used) <= 2 * len(columns) else None
        ridges = self.units.split(self.penalty, self.l1_ratio)[1]
        traces = np.zeros((2, len(ridges)))
        with Progress("counting degrees of freedom") as progress:
            for i, ridge in enumerate(ridges):
                progress.show(i, len(ridges))
                active = np.flatnonzero(self.slopes[i, used])
                if ridge == 0 or not len(active):
                    traces[:, i] = len(active)
                elif not _LEAST_RIDGE < ridge < 1 / _LEAST_RIDGE:
                    squares = np.linalg.svd(columns[:, active], compute_uv=False) ** 2
                    filters = squares / (squares + ridge)
                    traces[:, i] = filters.sum(), (filters**2).sum()
                elif gram is not None:
                    traces[:, i] = _hat_traces(gram[np.ix_(active, active)], ridge)
                else:
                    some = columns[:, active]
                    some = some if len(active) < len(some) else some.T
                    traces[:, i] = _hat_traces(some.T @ some, ridge)
        return traces

    @lazy
    def df(self) -> FloatArray:
        return doubles(self._traces[0] + self.problem.fixed_df)

    @lazy
    def noise_df(self) -> FloatArray:
        return doubles(self._traces[1] + self.problem.fixed_df)


def _hat_traces(gram: FloatArray, ridge: float) -> tuple[float, float]:
    """Of H = I - ridge (gram + ridge I)⁻¹ and of H². It destroys ``gram``."""
    from scipy.linalg.lapack import dpotrf, dpotri

    gram.flat[:: len(gram) + 1] += ridge
    upper = dpotri(dpotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
    diagonal = 1 - ridge * upper.diagonal()
    np.fill_diagonal(upper, 0)
    return diagonal.sum(), (diagonal**2).sum() + 2 * ridge**2 * np.einsum("ij,ij->", upper, upper)


class _Homotopy:
    """The lasso's whole path, which works on the root and so has the accuracy of QR."""

    def __init__(self, problem: Problem, units: Units) -> None:
        self.problem, self.units = problem, units
        self.matrix, self.y, self.floor = compact_problem(problem)
        self.may_lack_rank = problem.moments.depth <= problem.moments.predictors

    def knots(self, smallest: float, ridge: float = 0) -> tuple[FloatArray, FloatArray]:
        """Down to ``smallest``, in the units' penalties, and the slopes at each. A ridge is a row
        more for each column."""
        knots, slopes = self._follow(smallest, ridge)
        if not self.may_lack_rank:
            return knots, slopes
        steps = np.diff(slopes, axis=0)
        steps /= along(unit_of(norm(steps @ self.matrix.T)))
        if spectrum := lacking_rank(self.problem, self.units.scales[:-1], steps):
            self.matrix, self.y, self.floor = spectrum.up_to_rank()
            self.may_lack_rank = False
            return self._follow(smallest, ridge)
        return knots, slopes

    def _follow(self, smallest: float, ridge: float) -> tuple[FloatArray, FloatArray]:
        scales = self.units.scales[:-1]
        columns, multiples, y = self.matrix.T, scales, self.y / self.units.y
        if ridge:
            p = len(scales)
            check_memory(3 * p * (p + len(y)), "So small a penalty", "Use larger penalties.")
            columns = np.hstack([columns * scales[:, None], ridge**0.5 * np.eye(p)])
            multiples, y = np.ones(p), np.append(y, np.zeros(p))
        found, values = _lmcore.lasso(doubles(columns), multiples, y, smallest)
        slopes = np.frombuffer(values).reshape(len(found), len(scales)) * (scales * self.units.y)
        return np.array(found), slopes

    def residuals(self, slopes: FloatArray) -> FloatArray:
        return doubles(np.hypot(norm(self.y - slopes @ self.matrix.T), self.floor))

    def at(self, penalties: FloatArray, l1_ratio: float) -> tuple[FloatArray, FloatArray]:
        """The slopes and the residual lengths."""
        l1, l2 = self.units.split(penalties, l1_ratio)
        l2[l2 < _LEAST_RIDGE_SHARE * l1] = 0
        slopes = np.empty((len(l1), self.matrix.shape[1]))
        for ridge in np.unique(l2):
            same = l2 == ridge
            slopes[same] = _between(*self.knots(l1[same].min(), ridge), l1[same])
        return slopes, self.residuals(slopes)


def _between(knots: FloatArray, slopes: FloatArray, penalties: FloatArray) -> FloatArray:
    """The path is a straight line from each knot to the next."""
    places = np.interp(-penalties, -knots, np.arange(len(knots)))
    before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
    share = (knots[before] - penalties) / unit_of(knots[before] - knots[after])
    share = np.where(before < after, share, 0)[:, None]
    values: FloatArray = (1 - share) * slopes[before] + share * slopes[after]
    return values
