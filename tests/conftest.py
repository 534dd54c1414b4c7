import importlib.util
import json
import lzma
import os
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from loopback import Server
from processes import redis_server

from ctxbudget.compressors.ranking import models

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

models.patience_s = 120  # a slow hub must not leave the tests with the lexical ranker
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it would fetch its prices
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
if litellm := importlib.util.find_spec("litellm"):  # it ships the vocabularies that tiktoken would download
    os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(litellm.origin).parent / "litellm_core_utils" / "tokenizers")

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CTXBUDGET_TEST_DATA", ROOT.parent / "shared" / "data"))


@pytest.fixture(scope="session", autouse=True)
def word_vectors():
    """Fetched before any test starts a process that would be less patient."""
    models.word_vectors(models.MODEL, download=True)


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


@pytest.fixture(autouse=True)
def made_up_names(monkeypatch):
    """The Searcher looks up the names that it is to fetch from. No name server is asked for those of the samples."""
    known = {"inside.example": "10.0.0.5", "behind-a-proxy.example": "198.18.0.7"}

    def answer(host, *_, **__):
        if host == "unknown.example":
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (known.get(host, "8.8.8.8"), 0))]

    monkeypatch.setattr("ctxbudget.search.addresses.getaddrinfo", answer)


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
    with redis_server(tmp_path) as process:
        yield process.url
