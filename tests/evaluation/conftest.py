import csv
import json
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def official():
    """Made-up truth and predictions, with what the benchmarks' own evaluators return for them."""
    return Path(__file__).parent / "official"


@pytest.fixture(scope="session")
def expected_total(official):
    return json.loads((official / "expected.json").read_text())


@pytest.fixture(scope="session")
def expected_by_image(official):
    rows = csv.DictReader((official / "per_image.csv").read_text().splitlines())
    return [{key: float(value) for key, value in row.items()} for row in rows]
