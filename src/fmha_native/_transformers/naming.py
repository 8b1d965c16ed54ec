"""Our name as an `attn_implementation`."""

NAME = "fmha_native"


def refusal(name: str, reason: str) -> NotImplementedError:
    return NotImplementedError(
        f'{name} {reason}, so it cannot run with attn_implementation="{NAME}"'
    )
