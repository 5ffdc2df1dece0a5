import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """Real, public files that are not ours to commit."""
    if not (folder := os.environ.get("WARCFILTER_TEST_DATA")):
        pytest.skip("WARCFILTER_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
