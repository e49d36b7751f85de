"""What must hold of any formula on any frame, tried on generated ones."""

import ast
import contextlib
import itertools
import re
import signal

import numpy as np
import pytest
from formulas import draw

import lmfast

# A generated design may have an empty cell. Both sides of a comparison then have it.
pytestmark = pytest.mark.filterwarnings("ignore::lmfast.RankWarning")


def seeds(count):
    return pytest.mark.parametrize("seed", range(count))


def drawn(*seed):
    rng = np.random.default_rng(seed)
    formula = draw.draw_formula(rng)
    data = formula.used(draw.draw_data(rng))
    return rng, formula, data, draw.draw_storage(rng, data)


@contextlib.contextmanager
def noting(*case):
    """Adds the case to whatever goes wrong."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"The case: {case!r}")
        raise


def fitted(text, frame):
    return lmfast.ols(text, data=frame, missing="drop")


def same_numbers(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-8)


def same_fit(got, expected, names=True):
    if names:
        # In NumPy, whole numbers with a gap are floats, so the level 2 is written 2.0.
        ours, theirs = ([name.replace(".0]", "]") for name in x.names] for x in (got, expected))
        assert ours == theirs
    assert (got.nobs, got.rank) == (expected.nobs, expected.rank)
    assert np.isfinite(expected.rss)
    for what in "coef", "stderr", "rss":
        same_numbers(getattr(got, what), getattr(expected, what))


# Names


@seeds(40)
def test_a_name_changes_no_number(seed):
    rng, formula, data, storage = drawn(1, seed)
    names = draw.draw_names(rng, data)
    text = formula.text(names, bare=seed % 3 == 0)
    frame, renamed = storage.frame(data), storage.frame(data, names)
    with noting(text, storage):
        expected, got = fitted(formula.text(), frame), fitted(text, renamed)
        same_fit(got, expected, names=False)
        same_numbers(got.predict(renamed), expected.predict(frame))


@pytest.mark.parametrize(
    "template", ["{y} ~ {x} * {g}", "np.log({y}) ~ . - {x} + center(np.log({x})):C({g}, Sum)"]
)
def test_every_name_can_stand_in_every_place(template):
    formula = draw.Formula(template, [])
    data = formula.used(draw.draw_data(np.random.default_rng(2)))
    expected = fitted(formula.text(), draw.PLAIN.frame(data))
    # Neighbours in the list are the names most easily confused.
    for three in zip(draw.NAMES, draw.NAMES[1:], draw.NAMES[2:], strict=False):
        names = dict(zip(data, three, strict=True))
        with noting(text := formula.text(names, bare=False)):
            same_fit(fitted(text, draw.PLAIN.frame(data, names)), expected, names=False)


@seeds(20)
def test_unused_columns_change_nothing(seed):
    rng, formula, data, storage = drawn(3, seed)
    text, frame = formula.text(), storage.frame(data)
    wider, other = (draw.with_unused(rng, frame, data) for _ in range(2))
    with noting(text, storage):
        expected, got = fitted(text, frame), fitted(text, wider)
        same_fit(got, expected)
        same_numbers(got.predict(other), expected.predict(frame))


# Libraries and types


def check_storages(formula, data, storages):
    text, plain = formula.text(), draw.PLAIN.frame(data)
    expected = fitted(text, plain)
    predictions = expected.predict(plain)
    assert expected.nobs == len(formula.complete_rows(data))
    for i, storage in enumerate(storages):
        frame = storage.frame(data)
        with noting(text, storage):
            same_fit(got := fitted(text, frame), expected)
            same_numbers(got.predict(plain) if i % 2 else expected.predict(frame), predictions)


@pytest.mark.parametrize("piece", draw.PIECES, ids=lambda piece: draw.alone(piece).text())
def test_an_expression_means_the_same_in_other_libraries(piece):
    rng, formula = np.random.default_rng([4, *piece.template.encode()]), draw.alone(piece)
    data = formula.used(draw.draw_data(rng))
    storages = [
        draw.Storage(store, {name: draw.pick(rng, draw.types_of(store, name)) for name in data})
        for store in rng.permutation(list(draw.STORES))[:3].tolist()
    ]
    check_storages(formula, data, storages)


@pytest.mark.parametrize("gaps", [0, 0.04])
@pytest.mark.parametrize("column", "xkmpgedtsw")
def test_every_type_of_a_column_gives_one_fit(column, gaps):
    rng = np.random.default_rng([5, ord(column)])
    own = [piece for piece in draw.ROW_WISE if draw.columns_in(piece.template) == [column]]
    data = draw.draw_data(rng, gaps)
    # The first is the column itself, where that is a term.
    for formula in map(draw.alone, [own[0], draw.pick(rng, own[1:])]):
        text, used = formula.text(), formula.used(data)
        expected = fitted(text, draw.PLAIN.frame(used))
        for store in draw.STORES:
            for dtype in draw.types_of(store, column):
                with noting(text, storage := draw.Storage(store, {column: dtype})):
                    same_fit(fitted(text, storage.frame(used)), expected)


@seeds(15)
def test_a_fit_from_one_library_predicts_from_another(seed):
    rng, formula, data, storage = drawn(6, seed)
    text, plain, other = formula.text(), draw.PLAIN.frame(data), draw.draw_storage(rng, data)
    with noting(text, storage, other):
        expected, got = fitted(text, plain), fitted(text, storage.frame(data))
        same_fit(got, expected)
        same_numbers(got.predict(other.frame(data)), expected.predict(plain))


# Rows


@seeds(35)
def test_dropping_rows_equals_dropping_them_first(seed):
    _, formula, data, storage = drawn(7, seed)
    if "{g}" in formula.template.split() or "{h}" in formula.template.split():
        # The baseline then occurs only in rows that are dropped.
        factor = data.get("g") or data["h"]
        data["y"] = [
            None if x in ("a", "10") else y for x, y in zip(factor, data["y"], strict=True)
        ]
    text, rows = formula.text(), formula.complete_rows(data)
    frame, complete = storage.frame(data), storage.frame(draw.rows_of(data, rows))
    with noting(text, storage):
        got, expected = fitted(text, frame), lmfast.ols(text, data=complete)
        same_fit(got, expected)
        assert got.n_dropped == draw.ROWS - len(rows) > 0
        same_numbers(got.residuals(frame)[rows], expected.residuals(complete))
        with pytest.raises(ValueError, match="missing value"):
            lmfast.ols(text, data=frame)


@seeds(25)
def test_predicting_some_rows_gives_those_rows_of_the_whole(seed):
    rng, formula, data, storage = drawn(8, seed)
    text, frame = formula.text(), storage.frame(data)
    with noting(text, storage):
        fit = fitted(text, frame)
        whole = fit.predict(frame)
    assert np.isfinite(whole).mean() > 0.5
    del data["y"]
    complete = formula.complete_rows(data | {"y": [1] * draw.ROWS})
    # One row lacks most levels, and a null alone has no type to go by.
    gappy = [row for row in range(draw.ROWS) if any(x[row] is None for x in data.values())]
    for rows in rng.integers(draw.ROWS, size=9), complete[:1], gappy[:1], gappy, []:
        with noting(text, storage, part := draw.rows_of(data, rows)):
            same_numbers(fit.predict(storage.frame(part)), whole[rows])


@seeds(2)
def test_a_stream_equals_the_whole_frame_or_is_refused(seed):
    accepted, count = 0, 20
    for case in range(count):
        rng, formula, data, storage = drawn(9, seed, case)
        # The first batch is mostly long enough to have every level. Later ones may be empty.
        first = draw.pick(rng, [2, 50, 50, 50, 50])
        cuts = [0, first, first + 1, *np.sort(rng.integers(first + 1, draw.ROWS, 2)), draw.ROWS]
        parts = [draw.rows_of(data, range(*ends)) for ends in itertools.pairwise(cuts)]
        storages = [draw.draw_storage(rng, data) if case % 2 else storage for _ in parts]
        batches = [one.frame(part) for one, part in zip(storages, parts, strict=True)]
        with noting(text := formula.text(), cuts, storages):
            expected = fitted(text, storage.frame(data))
            got = outcome(text, iter(batches))
            if isinstance(got, ValueError):
                assert first == 2 or not set(formula.pieces).isdisjoint(draw.LEARNING), got
                continue
            same_fit(got, expected)
            assert got.n_dropped == expected.n_dropped
            accepted += 1
    assert accepted >= count / 4


# Nonsense


def outcome(text, data):
    try:
        return fitted(text, data)
    except ValueError as error:
        return error


@contextlib.contextmanager
def deadline(seconds):
    """Windows has no alarm, so a hang there is left to the runner's own limit."""
    if not hasattr(signal, "alarm"):
        yield
        return
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"It ran for {seconds} s."))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def quotes_the_place(message, text):
    """Code is quoted in Python's standard spelling, so spaces, brackets and numbers may differ."""

    def core(code):
        return re.sub(r"""[\s()'"`,]|[\d.][\d.e+_]*""", "", code)

    for quoted in re.findall(r"""(?<!\w)(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""", message):
        with contextlib.suppress(SyntaxError, ValueError):
            part = ast.literal_eval(quoted)
            if part == text or (part and part in text) or (core(part) and core(part) in core(text)):
                return True
    return False


# Python itself warns of such code as `1(x)`.
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("draw_text", "share"),
    [(draw.draw_characters, 0.02), (draw.draw_words, 0.01), (draw.draw_mutant, 0.1)],
)
@seeds(2)
def test_any_text_gives_a_fit_or_an_error_that_quotes_the_place(draw_text, share, seed):
    rng, count = np.random.default_rng([10, seed]), 120
    frame, fits, unplaced = draw.PLAIN.frame(draw.draw_data(rng)), 0, {}
    for _ in range(count):
        with noting(text := draw_text(rng)), deadline(10):
            got = outcome(text, frame)
            if not isinstance(got, ValueError):
                assert np.isfinite(got.rss).all()
                fits += 1
            elif not quotes_the_place(str(got), text):
                unplaced[text] = str(got)
    assert not unplaced
    assert fits >= share * count
