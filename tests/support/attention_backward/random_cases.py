"""Random backward cases within a kernel's record."""

from ..attention import random_cases as forward
from ..placement import PLACEMENTS
from .cases import BackwardCase


def random_case(random, target, longest):
    case = BackwardCase.of(
        forward.random_case(random, target, longest),
        dlse=random.randrange(3) == 2,
        deterministic="deterministic" in target.features and random.randrange(3) < 2,
    )
    if case.alibi and max(map(abs, case.diagonals)) > 2**20:
        case = case.but(alibi=None)  # It would saturate every score.
    if random.randrange(3) == 2:
        case = case.but(wrt=tuple(x for x in case.wanted if random.randrange(2)) or ("k",))
    if random.randrange(2):
        case = case.but(more_strides=tuple(random.choice(PLACEMENTS) for _ in range(4)))
    return case
