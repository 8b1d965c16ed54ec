"""Checking and timing, for the command line, the benchmarks and the tests. No call needs them."""
