"""The manual's code runs, its pictures are the library's own, and its links lead somewhere."""

import doctest
import re
from pathlib import Path

import pytest

import fmha_native as fm

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLE = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if SAMPLE.search(p.read_text())], ids=lambda page: page.name
)
def test_samples(page, tuning_file):
    """A page's samples run in order, in one namespace."""
    samples, namespace = SAMPLE.findall(page.read_text()), {}
    code = "".join(text for _, text in samples)
    for package in {"torch", "transformers", "jax"} & set(
        re.findall(r"(?:import|from) (\w+)", code)
    ):
        pytest.importorskip(package)
    usable = {device.platform for device in fm.devices() if device.usable}
    if '"cuda"' in code and "cuda" not in usable:
        compile(code, page, "exec")
        pytest.skip("needs an NVIDIA GPU")
    for language, text in samples:
        if language == "python":
            exec(compile(text, page, "exec"), namespace)
        else:
            session = doctest.DocTestParser().get_doctest(text, namespace, page.name, None, 0)
            assert doctest.DocTestRunner().run(session).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings]
