"""Turns arrays into views, drops the GIL and calls the C++ core."""
