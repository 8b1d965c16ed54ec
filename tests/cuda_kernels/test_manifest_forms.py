"""The manifest's fields for wide heads, unaligned rows, lone options and float32."""

import subprocess

import pytest
from first_release.test_manifests import kernel_names


def names(tmp_path, family, *lines):
    manifest, dtype = tmp_path / "manifest.toml", "fp32" if family == "float32" else "bf16"
    head = ["format = 1", "[[cuda]]", f'family = "{family}"', f'dtype = "{dtype}"']
    manifest.write_text("\n".join([*head, *lines]))
    return kernel_names(manifest, "cuda", "sm90", tmp_path / "generated")


@pytest.mark.parametrize(
    ("family", "head_dim", "field", "name"),
    [
        ("sm90", 64, "unaligned = true", "sm90_bf16_d64_128x128x64_unaligned"),
        ("sm90", 128, 'options = "alibi"', "sm90_bf16_d128_128x128x64_alibi"),
        ("sm90", 576, "head_dim_v = 512", "sm90_bf16_d576v512_128x64x32"),
        ("float32", 64, "", "sm90_fp32_d64_128x64"),
        ("float32", 64, 'tile = "64x64x64"', "sm90_fp32_d64_64x64"),
        ("float32", 1024, "", "sm90_fp32_d1024_128x64"),
        ("sm90", 32, 'options = "bias"', "sm90_bf16_d32_128x128x64_bias"),
        ("decode", 576, "head_dim_v = 512", "sm90_decode_bf16_d576v512_16x32_s1"),
    ],
)
def test_served(tmp_path, family, head_dim, field, name):
    assert name in names(tmp_path, family, f"head_dim = {head_dim}", field)


@pytest.mark.parametrize(("field", "is_served"), [("", True), ("sparse = false", False)])
def test_ranges_can_be_left_out(tmp_path, field, is_served):
    names(tmp_path, "sm90", "head_dim = 64", field)
    table = (tmp_path / "generated" / "kernels.cpp").read_text().splitlines()
    [record] = (line for line in table if '"sm90_bf16_d64_192x128x64"' in line)
    assert ("FMHA_KEY_RANGES" in record) == is_served
    assert (tmp_path / "generated" / "sm90_bf16_d64_192x128x64_sparse.cu").exists() == is_served


@pytest.mark.parametrize(
    ("family", "head_dim", "field"),
    [
        ("sm80", 64, 'options = "softcap"'),
        ("decode", 64, "unaligned = true"),
        ("sm90", 128, "head_dim_v = 512"),
        ("sm90", 512, 'tile = "64x64x64"'),
        ("float32", 64, "options = true"),
        ("float32", 128, 'tile = "64x64x64"'),
        ("sm90", 512, 'options = "bias"'),
        ("decode", 384, "head_dim_v = 320"),
        ("decode", 64, "sparse = false"),
        ("sm90", 64, 'sparse = true\noptions = "alibi"'),
        ("decode", 384, 'tile = "16x128x64"'),
    ],
)
def test_refused(tmp_path, capfd, family, head_dim, field):
    with pytest.raises(subprocess.CalledProcessError):
        names(tmp_path, family, f"head_dim = {head_dim}", field)
    assert f"field '{field.split()[0]}'" in capfd.readouterr().err
