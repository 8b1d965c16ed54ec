"""Serves a Llama model in NumPy, with continuous batching over a paged cache of any dtype.

python examples/serve_llama.py "Once upon a time" "In 1969," [--cache-dtype int8] [--device cuda]
python examples/serve_llama.py --perplexity FILE [--cache-dtype int8]
"""

import argparse
import math
from pathlib import Path

import numpy as np
from checkpoint import load_tokenizer, locate, read_config, refusing
from engine import Engine
from llama import IMPLEMENTED, Llama
from paged_cache import DTYPES, Chunk, PagedCache

import fmha_native as fm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):",
    "Bread needs only flour, water, salt and yeast. To bake a loaf at home, first",
]


def perplexity(engine: Engine, tokens: list[int]) -> float:
    """Of every token but the first, in an idle engine. All keys are read back from the cache."""
    if len(tokens) < 2:
        raise ValueError(f"perplexity needs at least 2 tokens, and the text has {len(tokens)}")
    inputs, targets = tokens[:-1], tokens[1:]
    engine.check_fits(len(inputs), f"a text of {len(tokens)} tokens")
    pages, loss = engine.cache.allocate(len(inputs)), 0.0
    for start in range(0, len(inputs), engine.step_tokens):
        span = slice(start, start + engine.step_tokens)
        logits = engine.model.logits(engine.forward([Chunk(inputs[span], start, pages)]))
        logits -= logits.max(axis=1, keepdims=True)
        chosen = logits[np.arange(len(logits)), targets[span]]
        loss += float((np.log(np.exp(logits).sum(axis=1)) - chosen).sum())
    engine.cache.release(pages)
    return math.exp(loss / len(targets))


def read_text(path: Path) -> str:
    """Without a byte order mark or carriage returns, which would change the tokens."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" not in text:  # UTF-16 without a mark can pass for UTF-8.
            return text
    except UnicodeDecodeError:
        pass
    raise ValueError(f"{path} is not UTF-8 text")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, not {text!r}")
    return int(text)


def serve(args: argparse.Namespace) -> None:
    text = read_text(args.perplexity) if args.perplexity else None
    with refusing(args.model):
        read_config(args.model, IMPLEMENTED)
        folder = locate(args.model)
        model, tokenizer = Llama(folder), load_tokenizer(folder, None)
    cache = PagedCache(model, args.cache_dtype, args.pages, args.page_size, args.device)
    engine = Engine(model, cache, args.step_tokens)
    if text is not None:
        tokens = tokenizer.encode(text).ids[: args.context]
        print(f"perplexity {perplexity(engine, tokens):.4f} on the first {len(tokens)} tokens")
        return
    prompts = args.prompts or PROMPTS
    requests = [engine.submit(tokenizer.encode(prompt).ids, args.tokens) for prompt in prompts]
    engine.run()
    for request in requests:
        # Decoded as one, since some tokenizers drop the space that begins a text.
        print(repr(tokenizer.decode(request.prompt + request.output)))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Continues prompts greedily, or scores a text.")
    add = parser.add_argument
    add("prompts", nargs="*")
    add("--tokens", type=positive, default=20, help="the most to add to each prompt")
    add("--perplexity", type=Path, metavar="FILE", help="score this text instead")
    add("--context", type=positive, default=4096, help="how many of its tokens to score")
    add("--model", default=MODEL, help="a name on the hub, or a folder")
    add("--device", default="cpu", help="where the cache lies and attention runs")
    add("--cache-dtype", choices=DTYPES, default="bfloat16")
    add("--pages", type=positive, default=256, help="how many the requests share")
    add("--page-size", type=positive, default=16, help="in tokens")
    add("--step-tokens", type=positive, default=256, help="the most tokens in one step")
    args = parser.parse_args(argv)
    if args.prompts and args.perplexity:
        parser.error("give prompts or --perplexity, not both")
    try:
        serve(args)
    except (ValueError, OSError, MemoryError, fm.DeviceError, fm.UnsupportedError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
