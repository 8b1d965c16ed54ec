"""Helpers that the tests share: the kernels under test, arrays, and each operation's cases."""
