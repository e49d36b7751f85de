"""What it is for two answers to agree."""

import numpy as np


def agree(name, actual, expected, tolerance=0.0, scale=0.0):
    """To ``tolerance * (|expected| + scale)``, with NaN and infinity in the same places. An entry
    whose tolerance is infinite is one that the data do not determine."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}, not {expected.shape}."
    wrong = actual != expected
    if expected.dtype.kind == "f":
        near = abs(actual - expected) <= tolerance * (abs(expected) + np.nan_to_num(scale))
        excused = (near & np.isfinite(expected)) | (np.isnan(actual) & np.isnan(expected))
        wrong = wrong & ~excused & (np.asarray(tolerance) != np.inf)
    if wrong.any():
        raise AssertionError(
            f"{name} is wrong in {wrong.sum()} of {wrong.size} places, from "
            f"{np.argwhere(wrong)[0].tolist()}:\n"
            f"    got      {actual[wrong][:5].tolist()}\n"
            f"    expected {expected[wrong][:5].tolist()}\n"
            f"    at a tolerance of {np.broadcast_to(tolerance, wrong.shape)[wrong][0]:.1e}"
        )
