import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from lanseg.predict.runtime import fast_math_environment

os.environ.update({"OMP_NUM_THREADS": "1", **fast_math_environment()})

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's cache. Child processes inherit it."""
    os.environ["LANSEG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real frames in ../shared/data are not here")
    return folder
