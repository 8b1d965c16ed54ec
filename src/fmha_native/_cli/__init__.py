"""The `fmha-native` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import fmha_native as fm
from fmha_native._bench import demo

from . import bench, call_flags, check, info, tune

_PROGRAM = "fmha-native"


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # An abbreviation that works today would stop working when a flag is added.
        super().__init__(prog, description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _parser() -> _Parser:
    parser = _Parser(_PROGRAM, "Fused attention for NumPy.")
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {fm.__version__}")
    parser.set_defaults(run=lambda _: demo.run())
    commands = parser.add_subparsers()

    def add(name: str, text: str) -> _Parser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    add("demo", "run and check attention on the best device (the default)")
    info_parser = add("info", "list the devices and what can run on them, and why a GPU is unused")
    info_parser.add_argument("--kernels", action="store_true", help="also list every kernel")
    bench_parser = add("bench", "time one shape on every kernel that accepts it, and on the peers")
    bench.add_flags_to(bench_parser)
    tune_parser = add("tune", "find one shape's fastest kernel, and keep it for later calls")
    call_flags.add_to(tune_parser)
    check_parser = add("check", "test every usable kernel against float64, and print a report")
    check.add_flags_to(check_parser)
    runs = {
        info_parser: info.run,
        bench_parser: bench.run,
        tune_parser: tune.run,
        check_parser: check.run,
    }
    for command, run in runs.items():
        command.add_argument("--json", action="store_true", help="print JSON")
        command.set_defaults(run=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except (ValueError, fm.UnsupportedError) as error:
        parser.error(_one_line(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (MemoryError, OSError, fm.DeviceError) as error:
        print(f"{_PROGRAM}: {_one_line(error)}", file=sys.stderr)
        return 1
    return status


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
