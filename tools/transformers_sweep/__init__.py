"""Compares "fmha_native" with "eager" on a tiny random model of each type in transformers."""
