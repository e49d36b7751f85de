"""The right answers, found slowly and plainly from the rows. Nothing here imports lmfast."""


class Borderline(Exception):
    """The answer turns on rounding: the case lies at a threshold of rank, or at a tie."""
