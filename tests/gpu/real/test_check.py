"""`fmha-native check` has cases for every kernel that is installed for this GPU."""

from fmha_native._cli import main


def test_every_kernel_passes(gpu, capsys):
    status = main(["check", "--device", gpu])
    report = capsys.readouterr().out
    assert status == 0, report
    assert report.splitlines()[-1].startswith("PASSED: all ")
