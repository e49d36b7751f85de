"""Results as frames, Markdown and LaTeX."""

import html
import io
import re

import markdown
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import close
from markdown_it import MarkdownIt

import lmfast

AWKWARD = [
    *("a|b", r"a\|b", "_a_", "a_b", "__a__", "5%", "$x$", r"$\bad{$", "<b>", "<1@a.b>", "end\\"),
    *("&amp;", "a&b", "# a", "*a*", "~~a~~", "a ~ b", "x^2^", "{a}", "[a](b)", "`a`", "a\nb"),
    *("- a", "1. a", "---", "> a", "![a]", "a--b"),
]
SHOWN = [name.replace("\n", r"\n") for name in AWKWARD]
PARSERS = {
    "CommonMark": MarkdownIt("commonmark").enable(["table", "strikethrough"]).render,
    "Python-Markdown": lambda text: markdown.markdown(text, extensions=["tables", "attr_list"]),
}


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(rng.normal(size=(80, 4)), columns=list("abyz"))
    return frame.assign(g=list("uv") * 40, term=list("ppqq") * 20)


def awkward_table(name):
    index = pd.Index([name], name=name)
    return lmfast.Table({name: np.array([name], object)}, name, [name], index=index)


def texts(page, tags):
    """Of those elements, which must hold no other."""
    found = [text for _, text in re.findall(rf"<({tags})(?: [^>]*)?>(.*?)</\1>", page, re.S)]
    assert not any("<" in text for text in found), found
    return [html.unescape(text).strip() for text in found]


def test_frames_are_indexed_by_what_names_a_row(data):
    fit = lmfast.ols("y ~ a + b", data=data)
    fits = lmfast.ols("y ~ a + b", data=data, by=("term", "g"))
    path = lmfast.stepwise("y ~ a + b", data=data)
    for result, names in [
        (fit, ["term"]),
        (fit.contrast([0, 1, -1]), ["term"]),
        (fit.predictor(), ["term"]),
        (path[1], ["term"]),
        (path, [None]),
        (fit.test("a"), [None]),
        (fits, ["term_", "g", "term"]),
        (fits.test("a"), ["term", "g"]),
        (lmfast.ridge(data[["a", "b"]], data[["y", "z"]]), ["response"]),
        (lmfast.accumulate("y ~ a", data=data, by="g"), ["g", "column"]),
    ]:
        frame, plain = result.to_pandas(), result.table().to_pandas()
        assert frame.index.names == names
        assert list(plain) == list(result.table()) == result.to_polars().columns
        pd.testing.assert_frame_equal(frame.reset_index(drop=names == [None]), plain)
    assert fit.to_pandas().loc["b", "stderr"] == fit.stderr[2]
    close(fits.to_pandas().loc[("q", "u"), "coef"], fits.get(("q", "u")).coef)


def test_what_is_undefined_is_null_in_polars(data):
    with pytest.warns(lmfast.RankWarning):
        frame = lmfast.ols("y ~ a + I(2 * a)", data=data).to_polars()
    assert frame["coef"].is_null().to_list() == [False, False, True]
    assert not frame["stderr"].is_nan().any()


@pytest.mark.parametrize("parse", PARSERS.values(), ids=PARSERS)
def test_names_stay_text_in_markdown(parse):
    for name, shown in zip(AWKWARD, SHOWN, strict=True):
        source = awkward_table(name).to_markdown()
        assert "$" not in source  # which GitHub and notebooks read as mathematics
        page = re.sub("<p>(<strong>.*?</strong>)</p>", r"\1", parse(source), count=1)
        assert texts(page, "strong|th|td|p") == [shown] * 6


def test_names_stay_text_in_html():
    for name, shown in zip(AWKWARD, SHOWN, strict=True):
        assert texts(awkward_table(name)._repr_html_(), "strong|th|td") == [shown] * 5


@pytest.mark.parametrize(
    ("name", "escaped"),
    [
        ("a_b%$&#{}", r"a\_b\%\$\&\#\{\}"),
        ("<b>|", r"\textless{}b\textgreater{}\textbar{}"),
        ("\\~^", r"\textbackslash{}\textasciitilde{}\textasciicircum{}"),
        ("*[a]--\n", r"{*}{[}a{]}-{}-\textbackslash{}n"),
    ],
)
def test_names_stay_text_in_latex(name, escaped):
    lines = awkward_table(name).to_latex().splitlines()
    assert lines.count(rf"{escaped} & {escaped} \\") == 2
    assert rf"\caption{{{escaped}}}\smallskip" in lines
    assert escaped in lines


def test_names_stay_text_in_plots(rng):
    names = [r"$\bad{$", "_a|5%", "<b>&#", "~^{*", "a\nb"]
    index = pd.Index([names[0]] * 40, name=names[0])
    X = pd.DataFrame(rng.normal(size=(40, 5)), index, names)
    y = (X.sum(axis=1) + rng.normal(size=40)).rename(names[0])
    path, model = lmfast.stepwise(X, y), lmfast.pcr(X, y)[2]
    drawn = [
        path.plot("coef"),
        model.plot(),
        model.distances(X).plot(),
        lmfast.compare({names[0]: path}, "cp").plot(),
        lmfast.ols(X, y).diagnostics(X, y).plot().flat[0],
    ]
    for ax in drawn:
        ax.figure.savefig(io.BytesIO(), format="svg")  # which fails if it reads the mathematics
    labels = {text.get_text() for text in drawn[0].figure.findobj(plt.Text)}
    assert {*names[:4], r"a\nb"} <= labels
    plt.close("all")


def test_exports_leave_nothing_out(rng):
    names = [f"{'long' * 20}{j}" for j in range(20)]
    X, Y = pd.DataFrame(rng.normal(size=(90, 20)), columns=names), rng.normal(size=(90, 70))
    fits = lmfast.ols(X[names[:2]], Y)
    for result, rows in [
        (fits, 210),
        (fits.test(names[0]), 70),
        (lmfast.screen(Y, X[names[0]]), 70),
        (lmfast.ols(X, Y).table(wide=True), 70),
    ]:
        assert result.to_markdown().count("\n|") == 2 + rows
        body = result.to_latex().partition(r"\endhead")[2]
        assert body.count("\\\\\n") == rows
    assert names[-1] in lmfast.ols(X, Y[:, 0]).to_markdown()
    assert lmfast.ols(X, Y).table(wide=True).to_markdown().count(names[-1]) == 4


def test_a_fit_is_exported_as_it_is_printed(data):
    fit = lmfast.ols("y ~ a", data=data)
    title, grid, notes = repr(fit).split("\n\n")
    page = PARSERS["CommonMark"](fit.to_markdown())
    assert texts(page, "td") == " ".join(grid.splitlines()[2:]).split()
    assert all(line in page for line in [title, *notes.splitlines()])
    assert r"\label{tab:a_b}" in fit.to_latex(label="tab:a_b")
    with pytest.raises(ValueError, match="label must be"):
        fit.to_latex(label="a}")


@pytest.mark.parametrize("columns", [{}, {"a": np.empty(0)}])
def test_an_empty_table_is_exported(columns):
    table = lmfast.Table(columns, "Nothing")
    assert all("Nothing" in text for text in (repr(table), table.to_markdown(), table.to_latex()))


def test_rounding_neither_renames_a_group_nor_hides_an_interval(rng):
    x, noise, quarter = rng.standard_normal(80), rng.standard_normal(80), np.arange(80) % 8 / 4
    assert "2020.75" in repr(lmfast.ols(x, noise, by=2020 + quarter))
    assert "2020.75" in repr(lmfast.ols(x, noise, absorb=2020 + quarter).effects())
    fit = lmfast.ols(1e9 * x, 123456 + noise)
    cells = next(line for line in repr(fit).splitlines() if "Intercept" in line).split()
    assert abs(float(cells[1]) - fit.coef[0]) < fit.stderr[0] / 5
    assert float(cells[-2]) < float(cells[1]) < float(cells[-1])
