"""A field that an NVIDIA kernel has no use for is refused."""

import subprocess

import pytest
from first_release.test_manifests import kernel_names

BACKWARD = 'op = "attention_backward"\nhead_dim = 64'


@pytest.mark.parametrize(
    ("family", "entry", "field"),
    [
        ("sm90", BACKWARD, 'pipeline = "qr"'),
        ("sm90", BACKWARD, 'tile = "64x64x64"'),
        ("sm80", BACKWARD, "stages = 3"),
        ("sm80", BACKWARD, 'tile = "64x128x7"'),
        ("sm90", 'op = "matmul"', "dropout = true"),
        ("decode", "head_dim = 64", "dropout = true"),
    ],
)
def test_unused_field(family, entry, field, tmp_path, capfd):
    def generate(*lines):
        manifest = tmp_path / "manifest.toml"
        head = ["format = 1", "[[cuda]]", f'family = "{family}"', 'dtype = "bf16"']
        manifest.write_text("\n".join([*head, *lines]))
        return kernel_names(manifest, "cuda", "sm90", tmp_path / "generated")

    assert generate(entry)
    with pytest.raises(subprocess.CalledProcessError):
        generate(entry, field)
    assert f"field '{field.split()[0]}'" in capfd.readouterr().err
