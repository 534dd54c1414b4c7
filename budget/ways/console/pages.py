"""What each screen shows. Every function here may block on the store."""

import re
import sys
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from ctxbudget import journal
from ctxbudget.errors import BudgetError
from ctxbudget.journal import reading
from ctxbudget.journal.entry import FLAGS, Entry, id_at, plain, tag
from ctxbudget.spend.account import scale
from ctxbudget.spend.recovery import recover
from ctxbudget.spend.store import Store

from . import charts, totals
from .deployments import Deployment, gauges
from .trying import tried

Given = Mapping[str, str]  # a query or a form
Known = dict[str, Deployment]

CALL_ID = re.compile(r"[0-9a-f]{24}")
_USUAL_DAYS, _CALLS_A_PAGE, _USERS_SHOWN = 30, 50, 10


class NotFound(BudgetError):
    pass


def overview(known: Known, given: Given) -> dict[str, Any]:
    shown, days = _shown(known, given), _days(known, given)
    for store in {deployment.store for deployment in shown}:
        recover(store)
    sums = totals.totals(shown, days, has_all=not given.get("deployment"))
    by_day = sums.by(0)
    daily = {name: {day: of_day[name] / scale(name) for day, of_day in by_day.items()} for name in ("usd", "usd_saved")}
    return {
        "days": days,
        "total": sums.all,
        "spent_chart": charts.columns(days, daily["usd"], "#1769aa"),
        "saved_chart": charts.columns(days, daily["usd_saved"], "#2e7d4f"),
        "shown": shown,
        "by_deployment": sums.by(1),
        "by_model": sums.by(2),
        "users": totals.users(shown, days, _USERS_SHOWN),
        "gauges": sorted((gauge for one in shown for gauge in gauges(one.budget)), key=lambda gauge: -gauge.share),
    }


def export(known: Known, given: Given) -> bytes:
    shown, days = _shown(known, given), _days(known, given)
    if given.get("by") == "user":
        of_users = (((name, user), figures) for name, user, figures in totals.users(shown, days, sys.maxsize))
        return totals.as_csv(("deployment", "user"), of_users, ("calls", "tokens", "usd", "usd_saved"))
    rows = sorted(totals.totals(shown, days, has_all=not given.get("deployment")).rows.items())
    return totals.as_csv(("day", "deployment", "model"), iter(rows), totals.METRICS)


def calls(known: Known, given: Given) -> dict[str, Any]:
    tags = [tag(name, given[name]) for name in ("deployment", "user", "model", "flag") if given.get(name)]
    search, zone = reading.Search(tags, plain(given.get("q", "").strip()[:200])), _zone(known, given)
    if first := _date(given, "from"):
        search = search._replace(lowest=id_at(datetime.combine(first, time(), zone).timestamp()))
    if last := _date(given, "to"):
        search = search._replace(below=id_at(datetime.combine(last + timedelta(1), time(), zone).timestamp()))
    if re.fullmatch(r"[0-9a-f]{12,24}", given.get("below", "")):
        search = search._replace(below=given["below"])
    stores = [*{deployment.store for deployment in _shown(known, given)}]
    found = reading.find(stores, search, _CALLS_A_PAGE)
    questions = {one.id: reading.question_of(_store_of(known, one, stores), one.id) for one in found.entries}
    return {"found": found, "questions": questions, "flags": FLAGS, "zone": zone}


def call(known: Known, given: Given) -> dict[str, Any]:
    for store in {deployment.store for deployment in known.values()} if CALL_ID.fullmatch(given["id"]) else ():
        if entry := reading.entry_of(store, given["id"]):
            deployment = known.get(entry.deployment)
            zone = _zone(known, {"deployment": entry.deployment} if deployment else {})
            return {"entry": entry, "text": reading.text_of(store, entry.id), "deployment": deployment, "zone": zone}
    raise NotFound("No call has this id. It may have expired, or be in another store.")


def what_if(known: Known, given: Given) -> dict[str, Any]:
    logged = call(known, given) if given.get("id") else {}
    entry: Entry | None = logged.get("entry")
    deployment = logged.get("deployment") or _shown(known, given)[0]
    budget, request = deployment.budget, logged["text"].get("request") if logged else given.get("request")
    usual = budget.for_model(entry.model) if entry else budget
    keep, ceiling = given.get("keep", f"{usual.keep:g}"), given.get("ceiling", str(usual.max_input_tokens or ""))
    page = {"entry": entry, "deployment": deployment, "keep": keep, "ceiling": ceiling, "has_request": bool(request)}
    try:
        return page | (
            {"result": tried(request, budget, keep, ceiling, entry.api if entry else None)} if request else {}
        )
    except BudgetError as error:
        return page | {"problem": str(error)}


def switch(known: Known, given: Given) -> None:
    if given.get("deployment") not in known or given.get("to") not in ("on", "off"):
        raise BudgetError('Name a deployment, and set "to" to on or off.')
    journal.switch(known[given["deployment"]].store, given["deployment"], off=given["to"] == "off")


def _store_of(known: Known, entry: Entry, stores: list[Store]) -> Store:
    return known[entry.deployment].store if entry.deployment in known else stores[0]


def _shown(known: Known, given: Given) -> list[Deployment]:
    if (name := given.get("deployment")) and name not in known:
        raise NotFound("There is no such deployment.")
    return [known[name]] if name else [*known.values()]


def _zone(known: Known, given: Given) -> ZoneInfo:
    return ZoneInfo(_shown(known, given)[0].budget.spend.time_zone)


def _date(given: Given, name: str) -> date | None:
    try:
        day = date.fromisoformat(given[name]) if given.get(name) else None
    except ValueError:
        day = date.min
    if day and not 1970 < day.year < 3000:
        raise BudgetError("A date must be written as 2026-12-31.")
    return day


def _days(known: Known, given: Given) -> list[str]:
    zones = (ZoneInfo(deployment.budget.spend.time_zone) for deployment in _shown(known, given))
    last = _date(given, "to") or max(datetime.now(zone).date() for zone in zones)
    first = _date(given, "from") or last - timedelta(_USUAL_DAYS - 1)
    if not 0 <= (last - first).days < totals.MAX_DAYS:
        raise BudgetError("The range must end after it begins, and be under ten years long.")
    return totals.days_from(first, last)
