"""Runs the code in a page of the manual."""

import doctest
import re

import pytest

import fmha_native as fm

SAMPLE = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def run_samples(page):
    """In order, and in one namespace. Those that need a GPU wait for one, and so do all after."""
    samples, namespace = SAMPLE.findall(page.read_text()), {}
    imported = re.findall(r"(?:import|from) (\w+)", "".join(text for _, text in samples))
    for package in {"torch", "transformers", "jax"}.intersection(imported):
        pytest.importorskip(package)
    has_gpu = any(device.usable and device.platform == "cuda" for device in fm.devices())
    for language, text in samples:
        if '"cuda"' in text and not has_gpu:
            compile("".join(code for kind, code in samples if kind == "python"), page, "exec")
            pytest.skip("needs an NVIDIA GPU")
        if language == "python":
            exec(compile(text, page, "exec"), namespace)
        else:
            run_session(text, namespace, page.name)


def run_session(text, namespace, name):
    session = doctest.DocTestParser().get_doctest(text, namespace, name, None, 0)
    assert session.examples, f"{name} has no example"
    assert doctest.DocTestRunner().run(session).failed == 0
