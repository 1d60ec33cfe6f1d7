import re
from pathlib import Path

from lungevaty.core.reasons import Caution, Reason

PAGE = (Path(__file__).parents[2] / "docs" / "reasons.md").read_text(encoding="utf-8")


def test_the_docs_list_every_code_and_no_other():
    reasons, warnings = (re.findall(r"^\| `(\w+)` \|", part, re.MULTILINE) for part in PAGE.split("## Warnings"))
    assert set(reasons) - {"reason"} == set(Reason)
    assert set(warnings) - {"warnings"} == set(Caution)


def test_every_warning_has_its_sentence():
    assert all(caution.explanation.endswith(".") for caution in Caution)
