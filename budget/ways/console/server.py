"""`ctxbudget console`: the console by itself, for people who use `wrap` or a framework."""

import secrets
import tempfile
from pathlib import Path

import uvicorn
from starlette.responses import RedirectResponse
from starlette.routing import Route

from ctxbudget.journal.writer import prune
from ctxbudget.kit import scorer_for
from ctxbudget.spend.account import store_of

from . import sample
from .app import ROOT, Console
from .deployments import configured
from .keys import VARIABLE, admin_key


def serve(config: Path | None, store: str | None, host: str, port: int, demo: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="ctxbudget-demo-") as folder:
        budgets = configured(config, store)
        for budget in budgets.values():
            scorer_for(budget).load()  # for "What if"
        if demo:
            print("Making a month of sample traffic, with a script in the place of the model…", flush=True)
            budgets = sample.fill(budgets["default"].replace(spend={"store": str(Path(folder) / "demo.sqlite3")}))
        for budget in budgets.values():
            prune(store_of(budget), budget.log.max_calls or 2**40)
        key = admin_key() or secrets.token_urlsafe(18)
        print(f"Open http://{host}:{port}{ROOT}", flush=True)
        print(f"Its admin key is in {VARIABLE}." if admin_key() else f"Its admin key, for this run: {key}", flush=True)
        app = Console(key, lambda: budgets, is_from_a_file=bool(config or demo)).app
        app.router.routes.append(Route("/", RedirectResponse(ROOT)))
        uvicorn.run(app, host=host, port=port, ws="none", log_level="warning")
