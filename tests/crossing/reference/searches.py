"""Stepwise selection and best subsets, by fitting every candidate. A model is a tuple of terms."""

import functools
import itertools

import numpy as np

from crossing.reference import Borderline
from crossing.reference.fit import interpolates
from crossing.reference.methods import subset_model
from crossing.reference.span import Span


def _order(a, b):
    """-1, 0 or 1, as one score is below, tied with or above another."""
    gap = abs(a - b) / (max(a, b) or 1)
    if 1e-13 < gap < 1e-9:
        raise Borderline("two models all but tie")
    return 0 if gap < 1e-9 else -1 if a < b else 1


def _ranked(models, score):
    """Best first. Ties keep their order."""
    return sorted(models, key=functools.cmp_to_key(lambda a, b: _order(score(a), score(b))))


class Search:
    def __init__(self, rows, terms, force=(), max_size=np.inf, sigma2=None):
        self.rows, self.terms, self.max_size = rows, terms, max_size
        self.forced = tuple(t for t, term in enumerate(terms) if term.name in force)
        self.free = [t for t in range(len(terms)) if t not in self.forced]
        # This triangle has the rows' sums of squares and products.
        self._triangle = np.linalg.qr(rows.weighted(np.column_stack([rows.X, rows.y])), mode="r")
        self.fit = functools.cache(self._fit)
        rss, rank = self.fit(tuple(range(len(terms))))
        self.sigma2 = sigma2 or (None if interpolates(rows, rss, rank) else rss / (rows.n - rank))

    def columns(self, model):
        return [j for t in model for j in self.terms[t].columns]

    def size(self, model):
        return len(self.columns(model))

    def _fit(self, model):
        span = Span(self._triangle[:, self.rows.positions(self.columns(model))])
        return span.rss(self._triangle[:, -1]), span.rank + self.rows.df_absorbed

    def rank(self, model):
        return self.fit(model)[1]

    def score(self, model, rule):
        """A positive number that rises with the rule's statistic."""
        (rss, df), n = self.fit(model), self.rows.n
        if rule == "cp" and self.sigma2 is not None:
            return rss + 2 * df * self.sigma2
        if rule in ("aic", "bic"):
            return rss * np.exp(df * (2 if rule == "aic" else np.log(n)) / n)
        return rss and rss / (n - df) ** (2 if rule == "gcv" else 1)

    def has_margins(self, model):
        return all(
            t in model or not any(term.variables < self.terms[u].variables for u in model)
            for t, term in enumerate(self.terms)
        )

    def _additions(self, model):
        """Aliased terms enter last."""
        if self.rank(model) == self.rows.n:
            return []
        larger = [(*model, t) for t in self.free if t not in model]
        larger = [m for m in larger if self.size(m) <= self.max_size and self.has_margins(m)]
        return [m for m in larger if self.rank(m) > self.rank(model)] or larger

    def _removals(self, model):
        """Aliased terms leave first."""
        smaller = {i: model[:i] + model[i + 1 :] for i, t in enumerate(model) if t in self.free}
        smaller = {i: m for i, m in reversed(smaller.items()) if self.has_margins(m)}
        idle = [m for i, m in smaller.items() if self.rank(model[: i + 1]) == self.rank(model[:i])]
        spanned = [m for m in smaller.values() if self.rank(m) == self.rank(model)]
        return idle[:1] or spanned or list(smaller.values())

    def stepwise(self, direction="forward", rule="cp", start=None):
        score = functools.partial(self.score, rule=rule)
        start = ["."] * (direction == "backward") if start is None else start
        named = (t for t, term in enumerate(self.terms) if {term.name, "."} & {*start})
        walk = [tuple(sorted({*self.forced, *named}))]
        while True:
            now = walk[-1]
            moves = [] if direction == "forward" else self._removals(now)
            moves += [] if direction == "backward" else self._additions(now)
            if not moves:
                break
            best = _ranked(moves, score)[0]
            # A tie goes to the smaller model.
            if direction == "both" and _order(score(best), score(now)) >= (len(best) < len(now)):
                break
            walk.append(best)
        if direction == "backward":
            walk = [(*self.forced, *self._entered(walk[i:])) for i in reversed(range(len(walk)))]
        walk = [sorted(model) for model in walk] if direction == "both" else walk
        return [self._model(model) for model in walk if self.size(model) <= self.max_size]

    @staticmethod
    def _entered(shrinking):
        """The terms that a backward walk removes, last first."""
        pairs = reversed(list(itertools.pairwise(shrinking)))
        return [t for larger, smaller in pairs for t in larger if t not in smaller]

    def best_subsets(self, keep=1, best_by=None, min_size=0):
        counts = range(int(min(len(self.free), self.max_size)) + 1)
        subsets = (itertools.combinations(self.free, count) for count in counts)
        models = [tuple(sorted(self.forced + some)) for some in itertools.chain(*subsets)]
        models = [m for m in models if min_size <= self.size(m) <= self.max_size]
        models = [m for m in models if self.has_margins(m)]
        models.sort(key=lambda model: (self.size(model), model))
        if best_by is not None:
            best = _ranked(models, functools.partial(self.score, rule=best_by))[:keep]
        else:
            sizes = itertools.groupby(models, self.size)
            best = [
                m for _, alike in sizes for m in _ranked(alike, lambda m: self.fit(m)[0])[:keep]
            ]
        return [self._model(model) for model in best]

    def _model(self, model):
        return subset_model(self.rows, self.columns(model))
