import re
from pathlib import Path

import make_reference
import pytest
from phantom import save_nifti

import pneumoct

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*.md")])


def anchors_of(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def test_the_layout_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.-]*\.(?:pyi?|js))`", (ROOT / "CONTRIBUTING.md").read_text())
    roots = ROOT, ROOT / "src", ROOT / "src/pneumoct"
    assert len(paths) > 10
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_documented_commands_take_their_options(run, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    lines = [
        line
        for page in PAGES
        for line in re.findall(r"^pneumoct ([a-z].*)", page.read_text(), re.M)
    ]
    assert len(lines) > 10
    for line in lines:
        words = line.split()
        shown = re.sub(r"\x1b\[[\d;]*m", "", run(*words[: 1 + (words[0] == "train")], "--help").out)
        assert [option for option in re.findall(r"--[\w-]+", line) if option not in shown] == []


def test_python_example_runs(chest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_nifti("scan.nii.gz", chest.hu, chest.geometry)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/analyze.md").read_text(), re.S)[1], {})
    assert (tmp_path / "out/report.pdf").exists()


def test_every_exported_name_loads():
    for name in set(pneumoct.__all__) - {"__version__"}:
        assert getattr(pneumoct, name).__name__.removeprefix("pneumoct.") == name


def test_reference_page_is_current():
    written = make_reference.PAGE.read_text(encoding="utf-8")
    assert written == make_reference.page(), "Run `make reference`."


def test_everything_public_has_an_example():
    objects = make_reference.public_objects()
    assert [name for name, public in objects.items() if ">>> " not in (public.__doc__ or "")] == []
