"""The manual is true: its Python runs, and what it links to or names exists."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from skips import not_applicable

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
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run_page(page, folder):
    program = folder / "page.py"
    program.write_text("\n".join(python_blocks(page, runnable=True)))
    return subprocess.run([sys.executable, program], cwd=folder, capture_output=True, text=True)


@each([page for page in PAGES if python_blocks(page, runnable=True)])
def test_a_pages_python_runs_in_order(page, tmp_path):
    if sys.version_info < (3, 11) and page.name in ("code-mode.md", "frameworks.md", "mcp.md"):
        not_applicable("these frameworks need Python 3.11")
    ran = run_page(page, tmp_path)
    assert ran.returncode == 0, ran.stderr


def test_the_quickstart_prints_what_it_shows(tmp_path):
    page = ROOT / "docs" / "quickstart.md"
    [shown] = [text for _, language, text in BLOCK.findall(page.read_text()) if language == "text"]
    assert run_page(page, tmp_path).stdout == shown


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


def test_the_readme_leads_to_an_index_of_every_page():
    assert "(docs/README.md)" in (ROOT / "README.md").read_text()
    index = ROOT / "docs" / "README.md"
    for page in set(ROOT.glob("docs/**/*.md")) - {index}:
        assert f"({page.relative_to(index.parent)})" in index.read_text()


def test_each_page_that_the_source_names_exists():
    named = {
        page
        for folder in ("bench", "cmake", "examples", "include", "mk", "python", "src", "tests")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".c", ".cmake", ".cpp", ".h", ".mk", ".py")
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())
    }
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_each_make_target_that_the_manual_names_exists():
    make = ["make", "--print-data-base", "--question", "Makefile"]
    rules = subprocess.run(make, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    targets = set(re.findall(r"^([\w-]+):(?!=)", rules, re.MULTILINE))
    named = set()
    for text in (page.read_text() for page in PAGES):
        commands = re.findall("`([^`]+)`", BLOCK.sub("", text))
        commands += [code for _, kind, code in BLOCK.findall(text) if kind in ("sh", "console")]
        named.update(re.findall(r"\bmake\s+([a-z][\w-]*)", "\n".join(commands)))
    assert {"run", "test", "bench"} <= named
    assert named - targets == set()


def test_each_test_that_the_security_promise_names_exists():
    page = (ROOT / "docs" / "reference" / "security.md").read_text()
    suite = "".join(file.read_text() for file in ROOT.glob("tests/security/*.py"))
    named = re.findall(r"`(test_\w+)`", page)
    assert named
    assert [name for name in named if f"def {name}(" not in suite] == []


def test_the_main_example_recovers_from_its_runaway_steps():
    example = [sys.executable, ROOT / "examples" / "agent_steps.py"]
    output = subprocess.run(example, capture_output=True, text=True, check=True).stdout
    assert "OverflowError" in output and "Limits.timeout" in output
    assert "Final answer: {'best': 'BOLT', 'total': 1365.0}" in output
