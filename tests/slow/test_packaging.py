"""The package as others get it."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from builders import fit, search
from conftest import ROOT
from typer.testing import CliRunner

import ctxbudget
from ctxbudget.cli.commands import app


def test_the_wheel_is_one_typed_package_that_runs_its_demo(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {
        "ctxbudget"
    } and "ctxbudget/py.typed" in names
    modules = [
        path
        for folder in ("budget", "compressors", "history", "benchmarks")
        for path in (source / folder).rglob("*.py")
    ]
    assert sum(name.endswith(".py") for name in names) == sum(path.parent.name != "training" for path in modules)
    program = """
import atexit, os, sys
import ctxbudget.cli
assert ctxbudget.__file__.startswith(os.getcwd())
atexit.register(lambda: print(sorted({"torch", "aiohttp", "redis", "anthropic"} & set(sys.modules))))
ctxbudget.cli.main()
"""
    demo = subprocess.run(
        [sys.executable, "-c", program, "demo"],
        cwd=tmp_path / "site",
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert "18:45" in demo.stdout and demo.stdout.endswith("[]\n")


def test_a_missing_extra_names_its_command(monkeypatch):
    for name in ("sentence_transformers", "redis", "uvicorn"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "ctxbudget.proxy.server", raising=False)  # another test may have imported it
    monkeypatch.delattr("ctxbudget.proxy.server", raising=False)
    assert (
        "pip install 'ctxbudget[accurate]'"
        in fit(search(), ranker="accurate", ranking={"model": "not/loaded"}).report.warnings[0]
    )
    with pytest.raises(ctxbudget.BudgetError, match=r"ctxbudget\[redis\]"):
        ctxbudget.spend.account.store_of(ctxbudget.Budget(spend={"store": "redis://127.0.0.1:1/9"}))
    assert "ctxbudget[proxy]" in str(CliRunner().invoke(app, ["serve"]).exception)
