"""Run the app on uvicorn."""

import json
import logging
import math
import os
import sys
import tempfile
from pathlib import Path

import uvicorn

from ctxbudget.fitting import fit
from ctxbudget.settings import Budget

from . import config
from .app import App

_ARGUMENTS = "CTXBUDGET_SERVE"  # how they reach the workers
_SWITCH_S = 0.0005  # a light call waits this long behind a running fit at each of its steps; Python's default is 5 ms


def serve(path: Path | None, upstream: str | None, host: str, port: int, workers: int) -> None:
    settings = config.load(path, upstream, host).settings  # a mistake is told once, and a model fetched once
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
            timeout_graceful_shutdown=math.ceil(settings.shutdown_s),
            timeout_worker_healthcheck=60,  # loading a model holds the interpreter
        )


def create_app() -> App:
    logging.basicConfig(format="ctxbudget: %(message)s")
    sys.setswitchinterval(_SWITCH_S)
    path, upstream, host = json.loads(os.environ[_ARGUMENTS])
    app = App(path and Path(path), upstream, host)
    fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Load the tables."}]}, Budget(ranker="lexical"))
    return app
