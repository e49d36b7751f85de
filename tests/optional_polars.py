"""Lets the suite run where Polars does not, as under Wine 8: a test is skipped when it calls it."""

import importlib.util
import os
import sys
import types

import pytest

HAS_POLARS = importlib.util.find_spec("polars") is not None


def _attribute(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _Absent(name, (), {})


class _Absent(type):
    """Any name in Polars. It is a class, since libraries ask whether a frame is an instance."""

    def __getattr__(cls, name):
        return _attribute(name)

    def __call__(cls, *arguments, **options):
        if "PYTEST_CURRENT_TEST" in os.environ:
            pytest.skip("Polars is not installed")
        return cls  # to a module that is listing its cases


if not HAS_POLARS:
    sys.modules["polars"] = types.ModuleType("polars")
    sys.modules["polars"].__getattr__ = _attribute
