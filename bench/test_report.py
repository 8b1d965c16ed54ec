"""The manual's figures are those of the saved results."""

import json
import re
import shutil

import charts
import pytest
import report
from figures import TABLES

DENSE = "bench/test_cuda.py::test_dense[d64_s1024]"


@pytest.fixture
def copy(tmp_path):
    for folder in "docs", "bench/results":
        shutil.copytree(report.ROOT / folder, tmp_path / folder)
    shutil.copy(report.ROOT / "README.md", tmp_path)
    return tmp_path


def figures_in(root):
    """Of a chart, only the text, since its lines move with matplotlib's version."""
    pictures = sorted(root.glob("docs/charts/*.svg"))
    labels = [re.findall(r"<text.*>(.*)</text>", path.read_text()) for path in pictures]
    return [(root / page).read_text() for page in report.PAGES], labels


def saved_run(path, peers):
    record = {
        "version": 1,
        "yardstick": "y",
        "yardstick_ratio": 1,
        "peers": peers,
        "yardsticks": {},
        "kernel": "k",
    }
    record |= {"seconds": 1e-3, "tflops": 400.0, "gigabytes_per_second": None}
    path.write_text(json.dumps({"benchmarks": [{"fullname": DENSE, "extra_info": record}]}))
    return str(path)


def test_the_pages_are_up_to_date(copy):
    report.main([], copy)
    assert figures_in(copy) == figures_in(report.ROOT), "run python bench/report.py"
    page = (copy / "docs/performance.md").read_text()
    assert all(f"figures: {at} {name} " in page for at in TABLES for name in TABLES[at])


def test_new_runs_replace_a_case_s_figures(copy):
    runs = [saved_run(copy / f"{x}.json", {"FA3": x, "cuDNN": 9.0}) for x in (0.07, 0.09)]
    report.main(["--keep", "h100", *runs], copy)
    (readme, page), _ = figures_in(copy)
    assert re.search(r"\| Dense \| 18 \|.* \| 0\.07 \|", page)
    assert readme != (report.ROOT / "README.md").read_text()
    assert ">0.07<" in (copy / "docs/charts/h100_forward.svg").read_text()


def test_a_headline_needs_a_rerun(copy, capsys):
    with pytest.raises(SystemExit, match="2"):
        report.main(["--keep", "h100", saved_run(copy / "once.json", {"cuDNN": 1.0})], copy)
    assert "needs two runs" in capsys.readouterr().err
    assert figures_in(copy) == figures_in(report.ROOT)


@pytest.mark.parametrize("text", ["", "[]", '{"benchmarks": []}'])
def test_charts_refuse_other_files(tmp_path, capsys, text):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        charts.main([str(tmp_path / "other.json"), "--output", str(tmp_path / "charts")])
    assert "cannot read" in capsys.readouterr().err
    assert not (tmp_path / "charts").exists()
