"""Runs every example, checks the output that is shown, and type-checks them as a user would."""

import contextlib
import io
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text())
]
# Strict, but for other packages' gaps.
MYPY_SETTINGS = """
[mypy]
strict = True
untyped_calls_exclude = dask,distributed
[mypy-pandas.*,pyarrow.*,sklearn.*,statsmodels.*,threadpoolctl]
ignore_missing_imports = True
[mypy-dask.*,distributed.*]
implicit_reexport = True
"""
SCRIPTS = sorted(ROOT.glob("examples/*.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for code, shown in EXAMPLE.findall(page.read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, names)
        assert not shown or output.getvalue() == shown


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_script(script):
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout


def test_a_users_strict_mypy_passes(tmp_path):
    for page in PAGES:
        code = "\n".join(code for code, _ in EXAMPLE.findall(page.read_text()))
        (tmp_path / f"page_{page.stem}.py").write_text(code)
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", ".", *SCRIPTS], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
