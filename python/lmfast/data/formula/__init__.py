"""Formulas. formulaic supplies the contrasts and transforms. The columns are put together here, so
that numbers are read in place and a factor is never expanded into dummies."""

from lmfast.data.formula.coding import (
    UndeclaredLevels,
    are_settled,
    columns_read,
    new_coding,
    pared,
    with_levels,
)
from lmfast.data.formula.reader import frame_of, levels_in, read, read_new
from lmfast.data.formula.release_0_1 import upgraded
from lmfast.data.formula.spelling import lacks_terms, spelled_sides
from lmfast.data.formula.syntax import split_absorbed

__all__ = [
    "UndeclaredLevels",
    "are_settled",
    "columns_read",
    "frame_of",
    "lacks_terms",
    "levels_in",
    "new_coding",
    "pared",
    "read",
    "read_new",
    "spelled_sides",
    "split_absorbed",
    "upgraded",
    "with_levels",
]
