"""Reads linear equations in the coefficients. Nothing in their text is run as code."""

from lmfast.methods.equations.arguments import (
    describe_combination,
    read_combinations,
    read_contrasts,
    read_hypothesis,
)

__all__ = ["describe_combination", "read_combinations", "read_contrasts", "read_hypothesis"]
