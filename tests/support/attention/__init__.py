"""Attention's cases, how they are fitted to a kernel, and how its results are checked."""
