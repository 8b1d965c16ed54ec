"""The manual's code runs, its pictures are the library's own, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from support.samples import SAMPLE, run_samples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def sources():
    patterns = "src/**/*.py", "src/**/*.pyx", "cpp/**/*.cpp", "cpp/**/*.cmake", "tools/*.py"
    return [path for pattern in patterns for path in ROOT.glob(pattern)]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if SAMPLE.search(p.read_text())], ids=lambda page: page.name
)
def test_samples(page, tuning_file):
    run_samples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}


def test_every_environment_variable_is_listed():
    reading = re.compile(r'(?:getenv\(|environ\.get\()"(\w+)"|\$ENV\{(\w+)')
    read = {a or b for path in sources() for a, b in reading.findall(path.read_text())}
    listed = re.findall(r"`(\w+)`", (ROOT / "docs/environment.md").read_text())
    assert "FMHA_NATIVE_NUM_THREADS" in read
    assert read - {"PATH", *listed} == set()


def test_nothing_installs_a_wheel_that_is_not_published():
    by_name = re.compile(r"(?:pip install|add) +(?:-\S+ +)*[\"']?fmha[-_]native")
    assert [path for path in PAGES + sources() if by_name.search(path.read_text())] == []
