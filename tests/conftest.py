import json
import lzma
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from loopback import Server
from processes import free_port, program, running

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CTXBUDGET_TEST_DATA", ROOT.parent / "shared" / "data"))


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


@pytest.fixture(scope="session")
def doc_code():
    def first_block(page, heading):
        text = (ROOT / page).read_text(encoding="utf-8")
        return text.partition(f"# {heading}\n")[2].partition("```python\n")[2].partition("```")[0]

    return first_block


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "spend.db")
        return
    port = free_port()
    command = [
        program("redis-server", "valkey-server"),
        "--bind",
        "127.0.0.1",
        "--port",
        port,
        "--save",
        "",
        "--dir",
        tmp_path,
    ]
    with running(command, port, stdout=subprocess.DEVNULL):
        yield f"redis://127.0.0.1:{port}/0"
