import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import close, regression, same_fit

import lmfast


@pytest.mark.parametrize(("n", "p"), [(1, 3), (5, 12), (14, 12), (200, 4), (9000, 9)])
def test_moments_of_sums_and_subsets(rng, n, p):
    X, y = regression(rng, n, p)
    w = rng.uniform(0.5, 2, n)
    A = np.c_[X, y] - np.average(np.c_[X, y], 0, w)
    cross = A.T @ (A * w[:, None])
    parts = [
        lmfast.accumulate(X[rows], y[rows], weights=w[rows])
        for rows in np.array_split(np.arange(n), 3)
    ]
    for stats in lmfast.accumulate(X, y, weights=w), sum(parts):
        assert stats.nobs == n
        close([*stats.mean_x, stats.mean_y], np.average(np.c_[X, y], 0, w))
        close(np.block([[stats.sxx, stats.sxy[:, None]], [stats.sxy, stats.syy]]), cross)
        if n > 1:
            close(stats.corr, cross / np.sqrt(np.outer(*[cross.diagonal()] * 2)))
        part = stats.subset(["x2", 0])
        assert list(part.names) == ["x2", "x0"]
        close(part.sxx, cross[np.ix_([2, 0], [2, 0])])


def test_sums_that_make_no_sense_are_refused(d):
    plain = lmfast.accumulate(d[["x", "z"]], d.y)
    others = {
        "only one side has 'z'": lmfast.accumulate(d[["x"]], d.y),
        "order": plain.subset(["z", "x"]),
        "kinds of weight": lmfast.accumulate(d[["x", "z"]], d.y, freq=[1] * 6),
        "responses differ": lmfast.accumulate(d[["x", "z"]], d.x),
        "batch": lmfast.accumulate(d[["x", "z"]], d.y, by=d.z),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            plain + other
    d["g"] = list("ababcb")
    for formula in "y ~ scale(x)", "y ~ g", "y ~ I(x - x.mean())":
        with pytest.raises(ValueError, match=r"coded differently"):
            lmfast.accumulate(formula, data=d[:3]) + lmfast.accumulate(formula, data=d[3:])
    for arguments, message in (
        ({"weights": d.x}, "cannot be applied"),
        ({"cov": "HC0"}, "needs the rows"),
    ):
        with pytest.raises(ValueError, match=message):
            lmfast.ols(plain, **arguments)


def saved_examples():
    """What tests/saved/ holds, in each format version."""
    frame = pd.DataFrame(
        {
            "x": np.float32([1, 2, 3, 4, 5, 6, 8, 9, 7, 12, 10, 11]),
            "g": list("abcabcabcabc"),
            "y": [1, 3, 2, 5, 4, 6, 9, 7, 8, 13, 9, 14.0],
            "day": np.repeat(np.array(["2024-01-01", "2024-02-01"], "M8[s]"), 6),
            "shop": ["é"] * 6 + ["<b>"] * 6,
            "w": [1, 2] * 6,
        }
    )
    return frame, {
        "formula": lmfast.accumulate("y ~ poly(x, 2) + C(g, Sum)", data=frame, weights="w"),
        "groups": lmfast.accumulate(frame[["x"]], frame.y, by=(frame.day, frame.shop)),
        "responses": lmfast.accumulate(frame[["x"]], frame[["y", "w"]]),
    }


@pytest.mark.parametrize("name", ["formula", "groups", "responses"])
def test_saved_files_open_whole(tmp_path, name):
    frame, examples = saved_examples()
    stats, buffer = examples[name], io.BytesIO()
    stats.save(tmp_path / "no suffix")
    stats.save(buffer)
    assert os.listdir(tmp_path) == ["no suffix"]
    released = sorted(Path(__file__).parent.glob(f"saved/format*_{name}.npz"))
    assert released
    for file in tmp_path / "no suffix", io.BytesIO(buffer.getvalue()), *released:
        loaded = lmfast.load(file)
        assert np.array_equal(loaded.keys, stats.keys)
        ours, theirs = lmfast.ols(loaded), lmfast.ols(stats)
        assert str(ours.anova()) == str(theirs.anova())
        close(ours.stderr, theirs.stderr)
        close(ours.predict(frame), theirs.predict(frame))
        if name != "formula":
            close((loaded + stats).syy, 2 * stats.syy)


def test_saving_keeps_every_bit(rng, tmp_path):
    for n in 3, 50:
        X, y = regression(rng, n, 5)
        stats = lmfast.accumulate(X + 1e12, y, terms={"pair": [0, 3]})
        stats.save(tmp_path / "s.npz")
        assert np.array_equal(
            lmfast.ridge(lmfast.load(tmp_path / "s.npz") + stats).coef,
            lmfast.ridge(stats + stats).coef,
        )
    same_fit(lmfast.ols(lmfast.load(tmp_path / "s.npz")), lmfast.ols(stats), rtol=0)


def rewritten(stats, change):
    buffer, out = io.BytesIO(), io.BytesIO()
    stats.save(buffer)
    arrays = dict(np.load(io.BytesIO(buffer.getvalue())))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(out, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return io.BytesIO(out.getvalue())


def test_bad_files(d, tmp_path):
    stats, file = lmfast.accumulate(d.x, d.y), tmp_path / "s.npz"
    stats.save(file)
    whole = file.read_bytes()
    for cut in range(0, len(whole) - 1, 97):
        with pytest.raises(ValueError, match="truncated"):
            lmfast.load(io.BytesIO(whole[:cut]))
    np.savez(file, a=np.ones(3))
    with pytest.raises(ValueError, match=r"s\.npz' is not a file of lmfast statistics"):
        lmfast.load(file)
    with pytest.raises(ValueError, match="version 99, which is newer"):
        lmfast.load(rewritten(stats, lambda header, _: header.update(version=99)))
    for change in (
        {"root": np.ones((2, 2))},
        {"root": np.zeros((5, 2))},
        {"counts": np.ones(2)},
        {"roundoff": np.ones(9)},
        {"mean_low": np.full(2, np.nan)},
    ):
        with pytest.raises(ValueError, match="not a file of lmfast statistics"):
            lmfast.load(rewritten(stats, lambda _, arrays, change=change: arrays.update(change)))
    with pytest.raises(FileNotFoundError):
        lmfast.load(tmp_path / "absent")


@pytest.mark.parametrize(
    "call",
    [
        "print(x)",
        "np.save(x)",
        "x.to_csv()",
        "np.log.__class__(x)",
        "I([c for c in x])",
        "I(log('`') + print(x) + log('`'))",
    ],
)
def test_a_formula_from_a_file_cannot_run_code(d, call):
    stats = lmfast.accumulate("y ~ np.log(x)", data=d)
    file = rewritten(
        stats, lambda header, _: header["coding"].update(formula=f"{call} ~ np.log(x)")
    )
    with pytest.raises(ValueError, match="came from a file"):
        lmfast.ols(lmfast.load(file)).residuals(d)


def test_a_saved_formula_keeps_its_constants(d, tmp_path):
    import numpy

    d = d.assign(g=list("bababa")).rename(columns={"x": "the x"})
    order = d.g.unique()
    stats = lmfast.accumulate("y ~ numpy.log(`the x`) + C(g, levels=order)", data=d)
    stats.save(tmp_path / "s.npz")
    assert list(stats.names)[1].endswith(f"[T.{order[1]}]")
    numpy.testing.assert_array_equal(
        lmfast.ols(lmfast.load(tmp_path / "s.npz")).predict(d), lmfast.ols(stats).predict(d)
    )


def test_a_failed_save_leaves_the_old_file(d, tmp_path, monkeypatch):
    file = tmp_path / "s.npz"
    lmfast.accumulate(d.x, d.y).save(file)
    file.chmod(0o600)
    before = file.read_bytes()

    def full_disk(stream, **arrays):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full_disk)
        with pytest.raises(OSError, match="No space"):
            lmfast.accumulate(d.z, d.y).save(file)
    assert (file.read_bytes(), os.listdir(tmp_path)) == (before, ["s.npz"])
    lmfast.accumulate(d.z, d.y).save(file)
    assert file.stat().st_mode & 0o777 == 0o600 or os.name == "nt"
