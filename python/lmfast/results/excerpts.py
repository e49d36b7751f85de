"""A batch that is too long to print shows its strongest members."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from lmfast.core.numerics import FloatArray
from lmfast.data.keys import Keys
from lmfast.report.layout import MOST_ROWS
from lmfast.report.table import Table
from lmfast.results.base import Batchable

SHOWN = 10

Batch = TypeVar("Batch", bound=Batchable)


def is_ranked(keys: Keys | None, rows: int) -> bool:
    """Whether a printout of so many rows is cut to the strongest. Windows stay in their order."""
    return rows > MOST_ROWS and (keys is None or not keys.roll)


def strongest_members(
    batch: Batch, printout: Callable[[Batch], Table], r2: Callable[[], FloatArray], rows: int
) -> Table:
    """The printout of those with the greatest R-squared, where each member takes so many rows."""
    if batch._keys is None or len(batch) == 1 or not is_ranked(batch._keys, len(batch) * rows):
        return printout(batch)
    count = max(k for k in range(1, SHOWN + 1) if k == 1 or not is_ranked(None, k * rows))
    table = printout(batch._take(np.argsort(-r2(), kind="stable")[:count]))
    note = f"Of {len(batch):,} members, the {count} with the greatest R-squared are shown."
    return Table(table, table.title, [note, *table.notes])
