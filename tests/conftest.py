import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from lanseg.system import hardware
from lanseg.system.process import keep_freed_memory
from lanseg.system.runtime import fast_math_environment

os.environ.update({"OMP_NUM_THREADS": "1", **fast_math_environment()})
keep_freed_memory()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Where Python may not write bytecode, each process that a test starts would compile Paddle and lanseg again."""
    if hasattr(config, "cache") and os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = str(config.cache.mkdir("bytecode"))


def pytest_collection_finish():
    """Every module is imported by now. Without this, each garbage collection would walk through all of them."""
    gc.freeze()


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


@pytest.fixture(scope="session")
def roads(tmp_path_factory):
    """Nine training and five validation frames, with a left and a right line."""
    from tests.training.runs import write_roads  # Not before OMP_NUM_THREADS is set: lanseg reads it once.

    return write_roads(tmp_path_factory.mktemp("roads"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not hardware.cuda_gpus():
        pytest.skip("needs a CUDA device")
