"""The crossing test, on its fixed seeds. ``make fuzz`` runs it on others."""

import re
from pathlib import Path

import pytest
from crossing import suite
from crossing.refusals import REFUSALS

TESTS = Path(__file__).parent


def test_the_fixed_seeds_pass_and_reach_everything():
    suite.run()


@pytest.mark.parametrize("name", REFUSALS)
def test_the_manual_lists_the_refusal(name):
    pages = (page.read_text(encoding="utf-8") for page in (TESTS.parent / "docs").glob("*.md"))
    assert REFUSALS[name].phrase in " ".join(" ".join(pages).split())


def test_the_reference_shares_no_code_with_lmfast():
    for file in (TESTS / "crossing" / "reference").glob("*.py"):
        imported = re.findall(r"^ *(?:from|import) (\S+)", file.read_text(encoding="utf-8"), re.M)
        ours = [name for name in imported if name.startswith(("lmfast", "crossing"))]
        assert all(name.startswith("crossing.reference") for name in ours), file.name
