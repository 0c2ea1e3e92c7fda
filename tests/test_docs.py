import pkgutil
import re
from pathlib import Path

import make_reference
import pytest
import reference_tables
from phantom import save_nifti

import pneumoct
from pneumoct.notes import Code

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*.md")])
MANUAL = "\n".join(
    page.read_text(encoding="utf-8")
    for page in PAGES
    if page.stem not in ("reference", "CHANGELOG", "CONTRIBUTING")
)
OPTION = re.compile(r"--[\w-]+")


def flags_of(command):
    return {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}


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


def test_documented_commands_take_their_options():
    commands = reference_tables.commands()
    lines = re.findall(r"(?:^|`)pneumoct ([a-z][^`#\n]*)", MANUAL, re.M)
    called = [
        (line, name) for line in lines for name in commands if f"{line} ".startswith(f"{name} ")
    ]
    assert {name for _, name in called} == set(commands)
    for line, name in called:
        assert set(OPTION.findall(line)) <= flags_of(commands[name]), line


def test_every_option_that_is_mentioned_exists():
    known = set().union(*map(flags_of, reference_tables.commands().values()))
    mentioned = set(re.findall(r"`(--[a-z-]+)", MANUAL))
    # That one is of recipes/networks.py.
    assert mentioned - known == {"--trial"}


def test_every_python_name_and_script_that_is_mentioned_exists():
    for name in set(re.findall(r"(?<![/\w])pneumoct(?:\.\w+)+", MANUAL)):
        pkgutil.resolve_name(name)
    scripts = set(re.findall(r"\b(?:recipes|benchmarks)/\w+\.(?:py|sh)", MANUAL))
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def test_every_note_code_is_documented():
    tables = "\n".join(reference_tables.notes())
    listed = re.findall(r"^\| `(\w+)` \| (?:info|warning) \| \S", tables, re.M)
    assert sorted(listed) == sorted(Code)


def test_the_manual_stays_short():
    assert len(MANUAL.split()) < 20_000


def test_python_example_runs(chest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_nifti("scan.nii.gz", chest.hu, chest.geometry)
    page = (ROOT / "docs/analyze.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
    assert (tmp_path / "slice.pdf").exists()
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
