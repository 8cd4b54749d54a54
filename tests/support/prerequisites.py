"""External prerequisites of tests. A missing one skips the test locally and fails it in CI."""

import os
import time
from ctypes.util import find_library
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def require_dependency(dependency, description):
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"requires {description}")
    return dependency


def get_dataset_path(name):
    path = Path(os.environ.get("TEST_DATA_DIR", ROOT.parent / "shared" / "data")) / name
    require_dependency(path.exists(), f"the public data set {name} in TEST_DATA_DIR")
    return path


def wait_until(predicate, timeout_seconds=45):
    """Poll until `predicate` returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} seconds"
        time.sleep(0.02)
    return value


def require_pango():
    require_dependency(find_library("pangoft2-1.0"), "the Pango library")
