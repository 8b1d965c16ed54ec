"""Random cases within a kernel's record, drawn from a `random.Random` or from Hypothesis."""

from fmha_native._check.cases.append import EIGHT_BITS

from ..placement import PLACEMENTS
from ..targets import DTYPES
from .cases import LONGEST, Case
from .fitting import habits

AXES = ("bhqk", "qk", "bk", "hqk", "bqk", "k", "hq")


def random_case(random, target, longest):
    """Lengths are mostly short or next to a power of two, and at most `longest`."""

    def sometimes(feature, one_in=4):
        return feature in target.features and random.randrange(one_in) == one_in - 1

    def length():
        edge = 2 ** random.randint(2, longest.bit_length() - 1) + random.randint(-1, 1)
        return min(random.choice((random.randint(0, 9), edge, random.randint(1, longest))), longest)

    def lengths(count):
        ragged = sometimes("eff_lens", 2) or (group and sometimes("group", 2))
        return tuple(length() for _ in range(count)) if ragged else (length(),) * count

    def side():
        return random.choice((None, 0, random.randint(1, 9), length(), 2**31 - 1))

    def offset():
        distance = random.choice(
            (0, length(), length(), length(), 5000, LONGEST - 8 * longest - 512)
        )
        return random.choice((1, 1, -1)) * distance

    def block_side():
        return random.choice((1, random.randint(2, 9), 16, 64, length() + 1, 2**40))

    def dim(most):
        return min(random.choice((random.randint(1, 20), 8 * random.randint(1, 17))), most)

    group = sometimes("group", 2) or "batch" not in target.features
    count, kv_heads = random.randint(1, 3), random.randint(1, 2)
    is_specialised = max(target.dims) <= 256
    own_dims = random.randrange(4) < (3 if is_specialised else 1)
    case = Case(
        lengths(count),
        lengths(count),
        heads=(kv_heads * random.choice((1, 1, 2, 3)), kv_heads),
        dims=habits(target).dims if own_dims else tuple(map(dim, target.dims)),
        dtype=target.dtype.name,
        seed=random.randrange(1000),
        scale=random.choice((None, None, None, 1.0, 0.05, -0.3, 0.0)),
        align=random.choice(("bottom_right", "top_left")),
        causal=sometimes("causal", 3),
        sinks=sometimes("sinks"),
        lse=sometimes("lse", 2),
        group=group,
        max_seqlen_q=random.choice((True, False)),
        layout=random.choice(("bhsd", "bshd")),
        rank=random.choice((4, 3, 2)),
    )
    options = {
        "window": lambda: {"window": (side(), side())},
        "softcap": lambda: {"softcap": random.choice((0.5, 4.0, 30.0))},
        "alibi": lambda: {"alibi": random.choice(("h", "bh"))},
        "paged": lambda: {"page_size": random.choice((16, 1, 3, 64, 256))},
        "dropout": lambda: {
            "dropout": random.choice((0.1, 0.5, 0.9)),
            "seed_form": random.choice(("pair", "integer", "array")),
        },
        "eff_lens": lambda: {"padding": (random.randint(0, 4), random.randint(0, 9))},
        "group": lambda: {"margins": (random.randint(0, 3), random.randint(0, 9))},
        "q_offset": lambda: {
            "q_offset": tuple(offset() for _ in range(count)) if random.randrange(2) else offset(),
            "align": "bottom_right",
        },
        "mask": lambda: {
            "mask": random.choice(AXES),
            "mask_dtype": random.choice(("bool", "bool", "int8", "uint16", "int32", "int64")),
        },
        "mask_block": lambda: {
            "mask": case.mask or random.choice(AXES),
            "mask_block": (block_side(), block_side()),
        },
        "key_ranges": lambda: {
            "ranges": random.choice(("bhq", "q", "bq", "h", "")),
            "range_count": random.choice((1, 1, 2, 3, 16)),
            "range_dtype": random.choice(("int32", "int64", "int16", "uint32")),
            "blocky": random.choice((False, True)),
        },
        "narrow_kv": lambda: {
            "kv_dtype": random.choice(
                EIGHT_BITS + ("float16", "bfloat16") * (target.dtype == "float32")
            )
        },
        "out_dtype": lambda: {"wide_out": True},
        "bias": lambda: {
            "bias": random.choice(AXES),
            "bias_dtype": random.choice((None, None, *(dtype.name for dtype in DTYPES))),
            "bias_hides": random.choice((False, True)),
        },
    }
    for feature, draw in options.items():
        if sometimes(feature):
            case = case.but(**draw())
    if (case.kv_dtype or case.dtype) in EIGHT_BITS:
        case = case.but(scales=random.choice((None, "number", "head", "token")))
    if random.randrange(2):
        case = case.but(strides=tuple(random.choice(PLACEMENTS) for _ in range(5)))
    return case
