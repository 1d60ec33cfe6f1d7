"""What the manual names must exist."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import lungevaty
from lungevaty.cli.app import app

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target), link


def test_the_readme_links_to_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)", prose_of(MANUAL[0]))) == {page.name for page in MANUAL[1:]}


def test_the_pages_that_code_and_configs_name_exist():
    files = [*(ROOT / "src").rglob("*.py"), *(ROOT / "configs").iterdir(), ROOT / "constraints.txt"]
    named = {name for file in files for name in re.findall(r"docs/([\w-]+\.md)", file.read_text(encoding="utf-8"))}
    assert "training.md" in named
    assert named <= {page.name for page in MANUAL}


def test_every_command_is_accepted_as_written():
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL).replace("\\\n", "")
    lines = re.findall(r"^lungevaty (.*)", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), re.MULTILINE)
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, line


def test_the_python_page_names_every_public_function():
    functions = {name for name in lungevaty.__all__ if inspect.isfunction(getattr(lungevaty, name))}
    assert "load_model" in functions
    assert functions <= set(re.findall(r"(?:lungevaty\.|`)(\w+)", (ROOT / "docs/python.md").read_text("utf-8")))
