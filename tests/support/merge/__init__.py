"""Merge's cases, and how its results are checked."""
