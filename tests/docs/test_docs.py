"""The manual is true: its Python runs, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def python_blocks(page, *, runnable):
    return [
        code
        for skipped, language, code in BLOCK.findall(page.read_text())
        if language == "python" and bool(skipped) != runnable
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each([page for page in PAGES if python_blocks(page, runnable=True)])
def test_a_pages_python_runs_in_order(page, tmp_path):
    if sys.version_info < (3, 11) and page.name in ("frameworks.md", "mcp.md"):
        pytest.skip("these frameworks need Python 3.11")
    program = tmp_path / "page.py"
    program.write_text("\n".join(python_blocks(page, runnable=True)))
    ran = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@each([page for page in PAGES if python_blocks(page, runnable=False)])
def test_python_that_needs_a_model_or_a_service_compiles(page):
    for code in python_blocks(page, runnable=False):
        assert compile(code, page.name, "exec")


@each(PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    for page in ROOT.glob("docs/**/*.md"):
        assert f"({page.relative_to(ROOT)})" in readme


def test_the_main_example_recovers_from_its_runaway_steps():
    example = [sys.executable, ROOT / "examples" / "agent_steps.py"]
    output = subprocess.run(example, capture_output=True, text=True, check=True).stdout
    assert "OverflowError" in output and "Limits.timeout" in output
    assert "Final answer: {'best': 'BOLT', 'total': 1365.0}" in output
