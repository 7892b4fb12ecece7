"""Tests that the benchmark's phase probe matches the current source of adx."""

import inspect
from pathlib import Path

import pytest

import adx
from scripts.benchmark.probe import PHASES


def iterate_qualified_names(code):
    """Yield the qualified name of `code` and of every code object nested in it."""
    yield code.co_qualname
    for nested_code in filter(inspect.iscode, code.co_consts):
        yield from iterate_qualified_names(nested_code)


@pytest.mark.parametrize("location", PHASES)
def test_probed_function_exists(location):
    relative_path, qualified_name = location.split(":")
    path = Path(adx.__file__).parent / relative_path
    assert qualified_name in iterate_qualified_names(compile(path.read_bytes(), path, "exec"))
