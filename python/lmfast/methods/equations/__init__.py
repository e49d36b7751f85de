"""Linear equations in the coefficients, written as text. Nothing in them is run as code."""

from lmfast.methods.equations.linear import Equations, read_equations

__all__ = ["Equations", "read_equations"]
