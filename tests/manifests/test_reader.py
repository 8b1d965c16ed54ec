"""Manifests as people write and save them, and their mistakes."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
manifest = runpy.run_path(str(ROOT / "cpp/build_support/manifest.py"))
Field, one_of, sizes = manifest["Field"], manifest["one_of"], manifest["sizes"]
FIELDS = {
    "dtype": Field(one_of("fp16", "bf16")),
    "tile": Field(sizes(3)),
    "stages": Field(one_of(1, 2), None),
}
BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"
GOOD = 'format = 1\n[[cpu]]\ndtype = "fp16"\ntile = "64x128x32"\n'


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
        instances = manifest["read"](tmp_path / "mine.toml", "cpu", FIELDS)
        return [tuple(instance.values.values()) for instance in instances]

    return read


def test_an_entry_is_the_product_of_its_lists_and_repeats_count_once(read):
    more = '[[cpu]]\ndtype = ["fp16", "bf16"]\ntile = ["64x128x32", "1x2x3"]\n[[ck]]\nother = 1'
    assert read(GOOD + more) == [
        (dtype, tile, None) for dtype in ("fp16", "bf16") for tile in ((64, 128, 32), (1, 2, 3))
    ]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GOOD, "utf-8-sig"),
        (GOOD.replace("\n", "\r\n"), "utf-16"),
        (GOOD.replace("\n", "\r"), "utf-8"),
        (GOOD.replace("fp16", "FP16 "), "utf-8"),
        (GOOD.replace("x", " X "), "utf-8"),
        (GOOD.replace("x", "\N{MULTIPLICATION SIGN}"), "utf-8"),
    ],
)
def test_other_spellings_mean_the_same(read, text, encoding):
    assert read(text, encoding) == [("fp16", (64, 128, 32), None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + '[[cpu]]\ndtype = "fp8"', "entry 2, field 'dtype': expected one of .* got \"fp8\""),
        (GOOD + '[[cpu]]\ndtype = "fp16"', "entry 2, field 'tile': needs a value"),
        (GOOD + "stage = 2", "entry 1, field 'stage': no such field; did you mean 'stages'"),
        (GOOD + "stages = true", "field 'stages': expected one of 1, 2, got true"),
        (GOOD + "stages = []", "field 'stages': needs a value"),
        (GOOD.replace("64x", "0x"), "field 'tile': expected 3 positive sizes"),
        (GOOD.replace('"64x128x32"', "[64, 128, 32]"), 'such as "64x64x64", got 64'),
        (GOOD.replace("[[cpu]]", "[cpu]"), r"start each 'cpu' entry with \[\[cpu\]\]"),
        (GOOD.replace("cpu", "CUDA"), "'CUDA' is not a back end; did you mean 'cuda'"),
        (GOOD.replace("= 1", "= 2"), "'format' is 2; this release reads `format = 1`"),
        (GOOD.replace("dtype = ", "dtype =\xa0"), r"not valid TOML: .*line 3.*dtype =\\xa0"),
        ("```toml\n" + GOOD, "not valid TOML: .*```toml"),
        ("format = 1", "no entries"),
        ("", "'format' is missing"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(manifest["ManifestError"], match=f"mine.toml: .*{message}"):
        read(text)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=["LF", "CRLF", "CR"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), (BOM, "utf-8"), (BOM, "utf-16-le"), (BOM, "utf-16-be")],
)
def test_every_way_of_saving_keeps_the_values_and_the_line_numbers(read, mark, encoding, line_end):
    def saved(text):
        return read(mark + text.replace("\n", line_end), encoding)

    assert saved("# caf\xe9\N{LINE SEPARATOR}\n" + GOOD) == [("fp16", (64, 128, 32), None)]
    with pytest.raises(manifest["ManifestError"], match=r"line 6.*: 'stages = two'"):
        saved("# \N{LINE SEPARATOR}\n" + GOOD + "stages = two\n")


def test_a_file_that_cannot_be_opened_is_named(tmp_path):
    with pytest.raises(manifest["ManifestError"], match=r"absent\.toml: No such file"):
        manifest["read"](tmp_path / "absent.toml", "cpu", FIELDS)


def test_another_encoding_is_named(read):
    with pytest.raises(manifest["ManifestError"], match="save it as UTF-8"):
        read(GOOD + "# caf\xe9", "latin-1")
