"""The public API's documentation keeps up with its code."""

import doctest
import inspect
import re
from pathlib import Path
from typing import Never

import pytest

import lmfast
import lmfast.sklearn

NAMES = [name for name in lmfast.__all__ if name != "__version__"]
ESTIMATORS = [
    value for name, value in vars(lmfast.sklearn).items() if re.match("[A-Z].*Regressor$", name)
]


def members(thing):
    yield thing
    for base in thing.__mro__ if inspect.isclass(thing) else ():
        if base.__module__.startswith("lmfast"):
            yield from (value for key, value in vars(base).items() if key[0] != "_")


@pytest.mark.parametrize("name", NAMES)
def test_docstrings_match_signatures(name):
    page = Path(__file__).parents[1] / "docs" / "api.md"
    assert f"::: lmfast.{name}\n" in page.read_text(encoding="utf-8")
    for member in members(getattr(lmfast, name)):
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


FUNCTIONS = [name for name in NAMES if inspect.isfunction(getattr(lmfast, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_has_an_example(name):
    assert ">>> " in getattr(lmfast, name).__doc__


@pytest.mark.parametrize("name", NAMES)
def test_docstrings_say_what_is_returned_and_read_alone(name):
    for member in members(getattr(lmfast, name)):
        text = inspect.getdoc(member)
        assert not re.match(r"(Likewise|As for|As ``|Its|Their|Of the)\b", text), member
        if inspect.isfunction(member) and member.__annotations__["return"] not in (None, Never):
            assert re.search(r"\AReturn |^Returns:", text, re.M), member


@pytest.mark.parametrize("thing", [*(getattr(lmfast, name) for name in NAMES), *ESTIMATORS])
def test_the_examples_print_what_they_show(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for member in members(thing):
        example = parser.get_doctest(inspect.getdoc(member) or "", {}, repr(member), None, None)
        assert not runner.run(example).failed
