"""Run the app on uvicorn."""

import json
import logging
import os
import tempfile
from pathlib import Path

import uvicorn

from ..fitting import fit
from . import config
from .app import App

_ARGUMENTS = "CTXBUDGET_SERVE"  # how they reach the workers
_GRACE_S = 30


def serve(path: Path | None, upstream: str | None, host: str, port: int, workers: int) -> None:
    config.load(path, upstream, host)  # any mistake is told once, and models are downloaded once
    os.environ[_ARGUMENTS] = json.dumps([path and str(path), upstream, host])
    with tempfile.TemporaryDirectory(prefix="ctxbudget-metrics-") as folder:
        if workers > 1:
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", folder)
        uvicorn.run(
            f"{__name__}:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            lifespan="on",
            ws="none",
            access_log=False,  # a query may hold a key
            timeout_graceful_shutdown=_GRACE_S,
            timeout_worker_healthcheck=60,  # loading a model holds the interpreter
        )


def create_app() -> App:
    logging.basicConfig(format="ctxbudget: %(message)s")
    path, upstream, host = json.loads(os.environ[_ARGUMENTS])
    fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Load the tables."}]})
    return App(path and Path(path), upstream, host)
