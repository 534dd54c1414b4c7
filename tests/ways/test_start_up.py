"""What an import loads, and start-up without a hub and with the oldest SDKs that we claim."""

import os
import socket
import subprocess
import sys
import time
from importlib.metadata import requires

import pytest
from conftest import ROOT
from processes import TOOLS

PROGRAM = """
import openai, ctxbudget
from builders import search
from ctxbudget.compressors.ranking import models
models.patience_s = 1.5
ctxbudget.wrap(openai.OpenAI(api_key="k"))
print(ctxbudget.fit(search()).report.ranker)
"""


def test_the_import_leaves_the_wrappers_until_they_are_used():
    program = """
import sys, ctxbudget
late = ["ctxbudget.clients", "ctxbudget.helper", "ctxbudget.search", "ctxbudget.spend", "openai", "torch"]
assert not set(late) & set(sys.modules), set(late) & set(sys.modules)
assert set(ctxbudget.__all__) <= set(dir(ctxbudget)) and not hasattr(ctxbudget, "wrapp")
from ctxbudget import *
assert wrap is ctxbudget.clients.wrap and Alert is ctxbudget.spend.Alert and search.Searcher
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_hub_that_never_answers_leaves_the_lexical_ranker(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM],
            env=env,
            cwd=ROOT / "tests/support",
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert done.stdout == "lexical\n"
    assert all(words in done.stderr for words in ("has sent nothing", "HF_ENDPOINT", "warm --to", '"lexical"'))


def test_the_oldest_sdks_that_we_claim():
    if not (TOOLS / "oldest").is_dir() and not os.environ.get("CI"):
        pytest.skip("needs the oldest SDKs, which tests/install-tools.sh installs")
    for name in ("openai", "anthropic"):
        floor = (
            next(line for line in requires("ctxbudget") if line.startswith(f"{name}>="))
            .partition(";")[0]
            .partition(">=")[2]
        )
        assert list((TOOLS / "oldest").glob(f"{name}-{floor.strip()}.0.dist-info"))
    tests = ["test_wrap.py", "test_overflow.py", "-k", "not learned_and_later and not is_recognised"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    env = os.environ | {"PYTHONPATH": str(TOOLS / "oldest")}
    done = subprocess.run(command, env=env, cwd=ROOT / "tests/ways", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_download_that_has_begun_is_waited_for_much_longer(tmp_path, monkeypatch):
    from ctxbudget.compressors.ranking import models

    def fetch():
        time.sleep(0.1)
        (folder := tmp_path / "models--slow").mkdir()
        (folder / "part").touch()
        time.sleep(1.5)
        return "done"

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(models, "patience_s", 1.0)
    assert models.from_hub("slow", fetch) == "done"
