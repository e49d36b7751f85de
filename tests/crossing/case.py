"""One call of lmfast, and the rows that each member of its result should rest on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from crossing.forms import Form, call
from crossing.reference.crossval import dealt
from crossing.reference.rows import Rows
from crossing.sample import Sample

SEARCHES = ("stepwise", "best_subsets")
LEAST_SQUARES_PATHS = ("cp_sweep", *SEARCHES)
SPARSE_PATHS = ("lasso", "elastic_net")
PATHS = (*LEAST_SQUARES_PATHS, "pcr", "pls", "ridge", *SPARSE_PATHS)


@dataclass(frozen=True)
class Case:
    function: str
    options: dict
    sample: Sample
    form: Form

    def run(self, **options):
        return call(self.function, self.sample, self.form, self.options | options)

    def with_sample(self, **changes):
        return replace(self, sample=replace(self.sample, **changes))

    def __str__(self):
        sample = self.sample
        terms = " + ".join(term.name for term in sample.design.terms[-8:])
        return (
            f"{self.function}({self.options}) on {sample.design.X.shape} {sample.dtype}, "
            f"y {sample.Y.shape if sample.many else 'flat'}, with {list(sample.sides)}, "
            f"intercept={sample.intercept}, gaps={sample.has_gaps}\n"
            f"last terms, given as {sample.spelling}: {terms}\n{self.form}"
        )

    @cached_property
    def groups(self):
        """The codes of the keys, in the members' order."""
        by = self.sample.sides["by"]
        return np.unique(by[~np.isnan(by)])

    @property
    def batch(self):
        """What the members are, or None for a single result."""
        if self.function in ("rolling", "screen"):
            return "windows" if self.function == "rolling" else "columns"
        if "by" in self.sample.sides:
            return "pairs" if self.sample.many else "groups"
        return "responses" if self.sample.many else None

    @property
    def tested(self):
        """How many columns a screen tests."""
        return len(self.sample.design.names) - self.options.get("covariates", 0)

    @property
    def count(self):
        match self.batch:
            case "windows":
                return self.sample.Y.size
            case "columns":
                return self.tested * self.sample.Y.shape[1]
            case "groups" | "pairs":
                return len(self.groups) * self.sample.Y.shape[1]
        return self.sample.Y.shape[1]

    def places(self, member):
        """The positions of a member's rows, whether or not they are usable."""
        if self.batch == "windows":
            places = self._window(member // self.sample.Y.shape[1])
            return self._within_horizon(places, member) if "half_life" in self.options else places
        if self.batch in ("groups", "pairs"):
            group = self.groups[member // self.sample.Y.shape[1]]
            return np.flatnonzero(self.sample.sides["by"] == group)
        return np.arange(len(self.sample))

    def earlier(self, row, lag):
        """The row whose window predicts this one, or None."""
        if not lag:
            return row
        by = self.sample.side("by")
        times = self.sample.sides.get("times", np.arange(len(by)))
        before = np.unique(times[(by == by[row]) & (times < times[row])])
        if len(before) < lag:
            return None
        return np.flatnonzero((by == by[row]) & (times == before[-lag]))[-1]

    def _decayed(self, rows, places):
        times = self._times(places)[rows.origin]
        return rows.decayed((times.max() - times) / self.options["half_life"])

    def _times(self, places):
        """Of a window's rows, which are consecutive in their group."""
        times = self.sample.sides.get("times")
        return np.arange(len(places), dtype=float) if times is None else times[places]

    def _within_horizon(self, places, member):
        """From the first row that counts and is under 64 half-lives older than the last."""
        sample, response = self.sample, self.response(member)
        values = np.column_stack([sample.design.X[places], sample.Y[places, response]])
        counts = ~np.isnan(values).any(axis=1) & (sample.shares[places, response] > 0)
        times = self._times(places)
        recent = times[counts].max(initial=-np.inf) - times < 64 * self.options["half_life"]
        return places if recent.all() else places[(recent & counts).argmax() :]

    def _window(self, row):
        by, places = self.sample.side("by"), np.arange(len(self.sample))
        if "times" in self.sample.sides:
            by = np.where(np.isnan(self.sample.sides["times"]), np.nan, by)
        if "span" in self.options:
            ago = self.sample.sides["times"][row] - self.sample.sides["times"]
            return places[(by == by[row]) & (ago >= 0) & (ago < self.options["span"])]
        return places[(by == by[row]) & (places <= row)][-self.options.get("window", 0) :]

    def response(self, member):
        return member // self.tested if self.batch == "columns" else member % self.sample.Y.shape[1]

    def rows(self, member=0):
        if member not in self._rows:
            self._rows[member] = self._find_rows(member)
        return self._rows[member]

    @cached_property
    def _rows(self):
        return {}

    def _find_rows(self, member):
        sample, places, X = self.sample, self.places(member), self.sample.design.X
        if self.batch == "columns":
            covariates = self.options.get("covariates", 0)
            X = X[:, [*range(covariates), covariates + member % self.tested]]
        sides = sample.sides_of(self.response(member))
        if sample.absorbed and isinstance(self.options.get("cv"), int):
            sides["cv"] = self._folds_of_levels
        if self.batch == "windows":  # its times only bound it
            sides.pop("times", None)
        rows = Rows.of(
            X[places],
            sample.Y[places, self.response(member)],
            {name: values[places] for name, values in sides.items()},
            sample.fits_intercept,
            sample.roundoff,
        )
        if self.batch == "windows" and self._too_short(rows, member):
            return rows.take(slice(0))
        if "half_life" in self.options:
            return self._decayed(rows, places)
        return rows.absorbing(self.largest) if sample.absorbed and rows.n else rows

    @cached_property
    def counted(self):
        """The rows that count for some member."""
        sample = self.sample
        shared = [values for values in sample.sides.values() if values.ndim == 1]
        gaps = np.isnan(np.column_stack([sample.design.X, *shared])).any(axis=1)
        return ~gaps & (~np.isnan(sample.Y) & (sample.shares > 0)).any(axis=1)

    def combinations(self, *sides):
        """How many there are among those rows, counting each group's apart."""
        columns = [self.sample.side(name)[self.counted] for name in ("by", *sides)]
        return len(set(zip(*columns, strict=True)))

    @cached_property
    def largest(self):
        """The place of the absorbed factor with the most levels."""
        return np.argmax([self.combinations(name) for name in self.sample.absorbed])

    def without_new_levels(self, other):
        """Another sample of as many rows, with a gap for each level that its group's fit lacks."""
        by, sides = self.sample.side("by"), dict(other.sides)
        for name in self.sample.absorbed:
            known = set(zip(by[self.counted], self.sample.sides[name][self.counted], strict=True))
            is_known = [pair in known for pair in zip(by, sides[name], strict=True)]
            sides[name] = np.where(is_known, sides[name], np.nan)
        return replace(other, sides=sides)

    @cached_property
    def _folds_of_levels(self):
        by, levels = self.sample.side("by"), self.sample.sides[self.sample.absorbed[self.largest]]
        folds = np.zeros(len(by))
        for group in set(by[self.counted]):
            own = self.counted & (by == group)
            folds[own] = dealt(levels[own], self.options["cv"], self.options.get("seed", 0))
        return folds

    def alone(self, member):
        """The call that should give one member of a batch of fits, paths or statistics."""
        sample = self.sample.take(self.places(member))
        sides = sample.sides_of(self.response(member))
        idle = ["by"] + ["times"] * (self.batch == "windows")
        sample = replace(
            sample,
            Y=sample.Y[:, [self.response(member)]],
            many=False,
            sides={name: v for name, v in sides.items() if name not in idle},
            spelling="columns" if sample.spelling == "columns" else "terms",
        )
        if self.batch == "windows":
            return Case("ols", {"missing": "drop"}, sample, Form())
        options = {name: value for name, value in self.options.items() if name != "intercept"}
        return Case(self.function, options, sample, Form())

    def _too_short(self, rows, member):
        if "min_obs" in self.options:
            return rows.n < self.options["min_obs"]
        places = self._window(member // self.sample.Y.shape[1])
        return rows.n <= rows.X.shape[1] or len(places) < self.options.get("window", 0)
