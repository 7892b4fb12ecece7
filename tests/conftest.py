"""Fixtures and pytest hooks for the whole test suite."""

import gc
import os
from pathlib import Path

import pytest

# As in the `adx` command: the default threshold rescans the objects of large imports too often.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Isolate the tests from the user's cache, downloads and tracking server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ADX_FIGURES", "false")  # Saves a second or more per run.
        patch.delenv("ADX_DATA", raising=False)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real scans in `ADX_TEST_DATA`. Skips the test if that is unset."""
    if not os.environ.get("ADX_TEST_DATA"):
        pytest.skip("ADX_TEST_DATA is not set to a directory of real scans")
    return Path(os.environ["ADX_TEST_DATA"]).absolute()


def pytest_configure():
    """Make Hypothesis deterministic."""
    try:
        from hypothesis import settings
    except ImportError:  # The CUDA tests run where only torch and pytest are installed.
        return
    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
    settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the integration directories and run them first, so that workers end on short tests."""

    def is_in_integration_directory(item):
        return item.path.parent.name in ("integration", "released")

    for item in filter(is_in_integration_directory, items):
        item.add_marker("integration")
    items.sort(key=is_in_integration_directory, reverse=True)
