"""Few query rows against many keys: the sm80 kernel, with its warps sharing out the keys."""

from dataclasses import replace

from decode import recipe
from manifest import Field, Instance
from records import Kernel
from sm80.shape import attention

ARCHS = ("sm80", "sm90")
FIELDS: dict[str, Field] = {}
SOURCES = recipe.SOURCES


def kernel(instance: Instance, arch: str) -> Kernel:
    if instance["op"] != "attention":
        raise instance.error("op", "the decode family has only attention")
    if instance["tile"] and instance["tile"][:2] not in ((16, 64), (16, 128)):
        raise instance.error("tile", "a decode tile is 16 rows by 64 or 128 keys")
    record = attention(instance, arch, "decode", default_tile=(16, 64), options=True)
    # Its stores are too narrow to use the bus well, but they are few.
    return replace(record, writes_to_host=True)
