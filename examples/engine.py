"""Continuous batching: requests join and leave between steps, and share one pool of pages."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
from llama import Floats, Llama
from paged_cache import Chunk, PagedCache


@dataclass
class Request:
    prompt: list[int]
    max_tokens: int
    output: list[int] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)
    cached: int = 0

    @property
    def most_cached(self) -> int:
        return len(self.prompt) + self.max_tokens - 1  # The last token is never fed back.

    @property
    def pending(self) -> list[int]:
        return (self.prompt + self.output)[self.cached :]


class Engine:
    def __init__(self, model: Llama, cache: PagedCache, step_tokens: int) -> None:
        self.model, self.cache, self.step_tokens = model, cache, step_tokens
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []

    def submit(self, prompt: list[int], max_tokens: int) -> Request:
        """Queues a request, at any time. Its `output` grows as steps are taken."""
        if not prompt:
            raise ValueError("a prompt is empty")
        if max_tokens < 1:
            raise ValueError(f"max_tokens is {max_tokens}; expected at least 1")
        request = Request(prompt, max_tokens)
        self.check_fits(request.most_cached, f"a prompt of {len(prompt)} tokens with its answer")
        self.waiting.append(request)
        return request

    def check_fits(self, tokens: int, what: str) -> None:
        model, cache = self.model, self.cache
        if tokens > model.max_length:
            raise ValueError(f"{what} needs {tokens} positions; the model has {model.max_length}")
        if (pages := cache.pages_for(tokens)) > cache.pages:
            raise ValueError(f"{what} needs {pages} pages; the cache has {cache.pages}")

    def run(self) -> None:
        while self.waiting or self.running:
            self.step()

    def step(self) -> None:
        chunks = self.schedule()
        if not chunks:
            return
        ends = np.cumsum([len(chunk.tokens) for chunk in chunks])
        choices = self.model.logits(self.forward(chunks)[ends - 1]).argmax(axis=1).tolist()
        still_running = []
        for request, chunk, token in zip(self.running, chunks, choices, strict=True):
            request.cached += len(chunk.tokens)
            if not request.pending:
                request.output.append(token)
                if token in self.model.end_tokens or len(request.output) == request.max_tokens:
                    self.cache.release(request.pages)
                    continue
            still_running.append(request)
        self.running = still_running

    def schedule(self) -> list[Chunk]:
        """A chunk for each running request, oldest first.

        Only the newest can be partway through its prompt, so every decode gets its token.
        """
        chunks: list[Chunk] = []
        budget = self.step_tokens
        while budget and (len(chunks) < len(self.running) or self.admit()):
            request = self.running[len(chunks)]
            chunks.append(Chunk(request.pending[:budget], request.cached, request.pages))
            budget -= len(chunks[-1].tokens)
        return chunks

    def admit(self) -> bool:
        """Starts the next request if all the pages it may need are free, so none ever stalls."""
        if not self.waiting:
            return False
        tokens = self.waiting[0].most_cached
        if self.cache.pages_for(tokens) > len(self.cache.free_pages):
            return False
        request = self.waiting.popleft()
        request.pages = self.cache.allocate(tokens)
        self.running.append(request)
        return True

    def forward(self, chunks: list[Chunk]) -> Floats:
        tokens = [token for chunk in chunks for token in chunk.tokens]
        return self.model.states(tokens, self.cache.attention_for(chunks))
