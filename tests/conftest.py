import json
import lzma
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from loopback import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DATA = Path(os.environ.get("CTXBUDGET_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"needs the public data sets in {DATA}; CTXBUDGET_TEST_DATA names another folder")
    return DATA


@pytest.fixture(scope="session")
def rows(data):
    def read(name):
        with lzma.open(data / name, "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    return read


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CTXBUDGET_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
