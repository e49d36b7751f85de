"""Formulas. formulaic parses them and supplies the contrasts and transforms. The columns are put
together here, so that numbers are read in place and a factor is never expanded into dummies."""

from lmfast.inputs.formula.build import (
    frame_of,
    learn_levels,
    new_coding,
    pool_levels,
    read,
    read_new,
)

__all__ = ["frame_of", "learn_levels", "new_coding", "pool_levels", "read", "read_new"]
