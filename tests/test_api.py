"""The public API's documentation keeps up with its code."""

import inspect
import re
from pathlib import Path

import pytest

import lmfast

NAMES = [name for name in lmfast.__all__ if name != "__version__"]


def members(name):
    thing = getattr(lmfast, name)
    yield thing
    for base in thing.__mro__ if inspect.isclass(thing) else ():
        if base.__module__.startswith("lmfast"):
            yield from (value for key, value in vars(base).items() if key[0] != "_")


@pytest.mark.parametrize("name", NAMES)
def test_docstrings_match_signatures(name):
    assert f"::: lmfast.{name}\n" in (Path(__file__).parents[1] / "docs" / "api.md").read_text()
    for member in members(name):
        assert member.__doc__, member
        if inspect.isfunction(member) and "Args:" in member.__doc__:
            described = re.findall(r"^    \**(\w+): ", inspect.getdoc(member), re.M)
            assert described == [
                key for key in inspect.signature(member).parameters if key != "self"
            ]


@pytest.mark.parametrize("options", [lmfast.DataOptions, lmfast.PathOptions])
def test_shared_keywords_are_described(options):
    text = lmfast.DataOptions.__doc__ + options.__doc__
    assert set(re.findall(r"^ +(\w+): ", text, re.M)) == options.__optional_keys__
