"""The one-line instruction tests in cases/, whose results follow from AMD's ISA references.

A line reads `[arch:] instructions | registers before | registers after`, and is judged on lane 0.
A value is an integer, a float as wide as its register, or two float16 values, lower half first.
`mode` is 0xf0 and `exec` is all ones unless given.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from . import MissingToolError
from .build import llvm_tool
from .rig import Rig

SLOT_WORDS = 8


def halves_of(register):
    if pair := re.fullmatch(r"(\w)\[(\d+):(\d+)\]", register):
        return [pair[1] + pair[2], pair[1] + pair[3]]
    return [register + "_lo", register + "_hi"] if register in ("vcc", "exec") else [register]


def words_of(assignments):
    """{name of a 32-bit register: its bits}."""
    words = {}
    for register, text in (each.split("=") for each in assignments.split()):
        names = halves_of(register)
        if "," in text:
            value = np.array(text.split(","), np.float16).view(np.uint32).item()
        elif re.fullmatch(r"-?(0x\w+|\d+)", text):
            value = int(text, 0)
        else:
            value = np.array(text, f"f{4 * len(names)}").view(f"u{4 * len(names)}").item()
        words |= {name: value >> 32 * i & 0xFFFFFFFF for i, name in enumerate(names)}
    return words


def setter(register, word):
    if register == "mode":
        return f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 8), {word}"
    if register == "scc":
        return f"s_cmp_eq_u32 {word}, 1"
    return f"{'v' if re.fullmatch('v[0-9]+', register) else 's'}_mov_b32 {register}, {word}"


@dataclass(frozen=True)
class Case:
    arch: str
    code: str
    before: str
    after: str

    def assembly(self, slot):
        """Leaves the registers named in `after` in this slot of memory."""
        before = words_of(self.before)
        yield from ("s_mov_b64 exec, -1", setter("mode", 0xF0))
        for register in sorted(before, key=lambda name: name.startswith("exec")):
            yield setter(register, before[register])
        yield from (self.code, "s_mov_b64 exec, 1")
        for i, register in enumerate(words_of(self.after)):
            yield f"v_mov_b32 v62, {register}; v_mov_b32 v63, {4 * (slot * SLOT_WORDS + i)}"
            yield "global_store_dword v63, v62, s[20:21]"


def read_cases():
    for path in sorted(Path(__file__).with_name("cases").glob("*.txt")):
        for line in path.read_text().splitlines():
            if line and not line.startswith("#"):
                code, before, after = (part.strip() for part in line.split("|"))
                arch, code = re.fullmatch(r"(?:(gfx\w+): )?(.*)", code).groups("gfx942")
                yield Case(arch, code, before, after)


CASES = list(read_cases())


@pytest.fixture(scope="module")
def slots(private_stand_in, gfx12_stand_in, tmp_path_factory):
    """All the cases of an arch share one kernel, since assembling takes far longer than running."""

    @cache
    def run(arch):
        if arch == "gfx1201":
            try:
                llvm_tool("llvm-mc", 22)  # LLVM 19 lacks some instructions on halves of registers
            except MissingToolError as error:
                pytest.skip(str(error))
        cases = ((slot, case) for slot, case in enumerate(CASES) if case.arch == arch)
        body = "\n".join(line for slot, case in cases for line in case.assembly(slot))
        hip = gfx12_stand_in if arch == "gfx1201" else private_stand_in
        rig = Rig(hip, tmp_path_factory.mktemp(arch), arch)
        memory = np.full(len(CASES) * SLOT_WORDS, 0xBAD)
        return rig.run(body, memory=memory).memory.reshape(-1, SLOT_WORDS)

    return run


@pytest.mark.parametrize(("slot", "case"), list(enumerate(CASES)), ids=[c.code for c in CASES])
def test_case(slots, slot, case):
    expected = {register: hex(word) for register, word in words_of(case.after).items()}
    found = dict(zip(expected, map(hex, slots(case.arch)[slot]), strict=False))
    assert found == expected, case
