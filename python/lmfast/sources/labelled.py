"""Values for each of a member's clusters or folds, which may go on in other chunks."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.moments import Moments
from lmfast.core.numerics import AnyArray, IntArray
from lmfast.data.cells import Cells, bounds_of
from lmfast.data.keys import Keys
from lmfast.sources.reduction import moments_in_turn, moments_of_cells


def merged_sums(our_keys: Keys, ours: Any, their_keys: Keys, theirs: Any) -> tuple[Keys, Any]:
    """Arrays or batches of moments, added where they share a key."""
    keys, our_places, their_places = our_keys.union(their_keys)
    if isinstance(ours, Moments):
        return keys, ours.spread(our_places, len(keys)) + theirs.spread(their_places, len(keys))
    sums = np.empty((len(keys), *ours.shape[1:]), ours.dtype)
    sums[our_places], shared = ours, np.isin(their_places, our_places)
    sums[their_places[~shared]] = theirs[~shared]
    sums[their_places[shared]] += theirs[shared]
    return keys, sums


class Labelled(NamedTuple):
    """Sorted by owner, and then by label. The values are an array, or a batch of moments."""

    owners: IntArray
    labels: AnyArray
    values: Any

    @property
    def keys(self) -> Keys:
        return Keys("key", ("member", "cv"), (self.owners, self.labels))

    def merged(self, later: "Labelled") -> "Labelled":
        keys, values = merged_sums(self.keys, self.values, later.keys, later.values)
        return Labelled(keys.columns[0], keys.columns[1], values)

    def in_turn(self, members: IntArray) -> Iterator[Moments]:
        """Of moments: those of these members' first labels, of their second, and so on. A member
        that has run out has no rows."""
        if not isinstance(self.values, Moments):
            yield from self.values
            return
        counts = np.bincount(self.owners, minlength=members[-1] + 1)
        firsts, counts = bounds_of(counts)[members], counts[members]
        for turn in range(counts.max()):
            present = np.flatnonzero(counts > turn)
            yield self.values.take(firsts[present] + turn).spread(present, len(members))


def moments_by_label(cells: Cells, labels: AnyArray, alike: bool) -> Labelled:
    """If the members are ``alike`` in their rows, the cells stand for them all, and each gets
    moments of its own depth. Those of a few rows then take no more room than the rows."""
    if not alike:
        return Labelled(cells.owners, labels, moments_of_cells(cells))
    return Labelled(cells.owners, labels, np.array(list(moments_in_turn(cells)), object))


class ByLabel:
    """A pass whose result is ``Labelled``."""

    def merge(self, earlier: Labelled, later: Labelled) -> Labelled:
        return earlier.merged(later)
