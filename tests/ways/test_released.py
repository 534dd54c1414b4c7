"""A program written against a release keeps working, and what it stored opens whole.

The files in released/ come from releases. When a test here fails, change the code and not the file.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import time
import tomllib
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import openai
import pytest
import redis
from builders import PAGES, QUESTION, fit, search, user
from conftest import ROOT
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from processes import program
from safetensors import safe_open
from safetensors.numpy import save_file

import ctxbudget
from ctxbudget import Budget

RELEASED = ROOT / "tests" / "released"
CONFIG = RELEASED / "budgets-v1.toml"
HELLO = {"model": "gpt-4o", "messages": [user("Hi")], "max_tokens": 1}


def run(name, *arguments, **env):
    command = [program(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | env)
    assert result.returncode == 0, result.stderr
    return result


def client_of(server, budget=None, **options):
    return ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), budget, **options)


def assert_holds(settings, written):
    for key, value in written.items():
        found = settings[key] if isinstance(settings, Mapping) else getattr(settings, key)
        if isinstance(value, dict):
            assert_holds(found, value)
        else:
            assert (list(found) if isinstance(value, list) else found) == value, key


def everything():
    table = tomllib.loads(CONFIG.read_text(encoding="utf-8"))["deployments"]["everything"]
    return {key: value for key, value in table.items() if key != "preset"}


def test_a_version_1_config_file_is_read_key_for_key():
    budget = Budget.from_file(CONFIG, "everything")
    assert_holds(budget, {**everything(), "deployment": "everything"})
    assert budget.for_model("gpt-4o-mini").max_input_tokens == 2000 and budget.for_tool("news_uk").max_results == 3
    assert_holds(Budget.from_file(CONFIG, "small"), {"max_input_tokens": 450, "tokens_per_day": 14})


def test_every_released_key_is_an_argument():
    assert_holds(Budget(**everything()), everything())
    assert_holds(Budget().replace(**everything()), everything())


def test_every_released_key_is_a_variable(monkeypatch):
    written = {key: value for key, value in everything().items() if key not in ("tools", "models")}
    for key, value in written.items():
        is_split = isinstance(value, dict) and key != "helper"  # no one key of a helper is valid alone
        for inner, item in value.items() if is_split else [("", value)]:
            name = f"CTXBUDGET__DEFAULT__{key}__{inner}".rstrip("_").upper()
            monkeypatch.setenv(name, item if isinstance(item, str) else json.dumps(item))
    assert_holds(Budget.from_file(None), written)


@pytest.mark.parametrize(
    "settings",
    [
        *({"ranker": name} for name in ("fast", "accurate", "embedding", "lexical")),
        *({"on_error": name} for name in ("fall_back", "raise")),
        *({"tools": {"read": {"compress": name}}} for name in ("auto", "always", "never")),
        *({"spend": {"when_store_is_down": name}} for name in ("refuse", "allow")),
        {"deployment": "free"},
        {"max_input_tokens": None, "helper": None, "window": {"tokens": None}, "results": {"max_page_tokens": None}},
        {"max_input_tokens": 1, "max_results": 1, "max_turns": 0, "history": {"summary_tokens": 0}},
        {"tokens_per_day": 0, "usd_per_day": 0, "searches_per_day": 0, "spend": {"default_output_tokens": 0}},
        {"ranking": {"relevance": 10, "freshness": 0}, "model": {"output_reserve": 0}, "search": {"cache_s": 0}},
        {"prices": {"input_usd_per_million_tokens": 0, "output_usd_per_million_tokens": 5000}},
    ],
    ids=str,
)
def test_a_released_value_is_accepted(settings):
    assert_holds(Budget(**settings), settings)


def test_the_presets_keep_their_names_and_their_order():
    sizes = [Budget(preset=name).keep for name in ("concise", "balanced", "detailed")]
    assert sizes == sorted(sizes)


def test_a_ranker_and_a_helper_may_be_objects(server):
    class Longest:
        def score(self, question, passages):
            return [len(passage) for passage in passages]

    assert fit(search(), ranker=Longest()).report.warnings == []
    client = client_of(server)
    assert Budget(helper={"client": client, "model": "m"}).helper.client is client


def test_a_request_may_carry_its_own_settings():
    request = search()
    assert ctxbudget.fit({**request, "ctxbudget": False}).request == request
    assert ctxbudget.fit({**request, "ctxbudget": {"max_input_tokens": 300}}).report.ceiling == 300
    request["messages"][-1]["ctxbudget"] = "pin"
    assert ctxbudget.fit(request).request == search()


def test_the_commands_find_their_file_in_the_environment():
    shown = run("ctxbudget", "config", CTXBUDGET_CONFIG=str(CONFIG)).stdout
    assert json.loads(shown)["max_input_tokens"] == 450


# Both stores were dumped after the same three calls and one search, with a fourth call in flight that held 1,000 tokens.
SPENT = {
    None: {"calls": 3, "searches": 1, "tokens": 36, "usd": 0.042, "tokens_saved": 1021, "usd_saved": 1.021},
    "ann": {"calls": 2, "searches": 1, "tokens": 24, "usd": 0.028, "tokens_saved": 1021, "usd_saved": 1.021},
    "张三": {"calls": 1, "searches": 0, "tokens": 12, "usd": 0.014, "tokens_saved": 0, "usd_saved": 0},
}
ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"  # it is about noon there, so no day ends during a test


def restore(store, hold_s=-60):
    """A version 1 store as if it were written today, with its reservation expiring in `hold_s`."""
    is_redis, today = store.startswith("redis:"), datetime.now(ZoneInfo(ZONE)).date().isoformat()
    text = (RELEASED / ("redis-v1.json" if is_redis else "ledger-v1.sql")).read_text(encoding="utf-8")
    text = re.sub(r"2026-12(-25)?", lambda period: today[: len(period[0])], text)
    text = re.sub(r"1\.798\d+e\+09|1798\d{6}\.\d+", str(time.time() + hold_s), text)
    if is_redis:
        with redis.Redis.from_url(store) as client:
            for key, fields in json.loads(text).items():
                client.hset(key, mapping=fields)
    else:
        with closing(sqlite3.connect(store)) as db:
            db.executescript(text)
    return today


def usage(**env):
    rows = json.loads(run("ctxbudget", "usage", "--json", CTXBUDGET__DEFAULT__SPEND__TIME_ZONE=ZONE, **env).stdout)
    return {
        (row["period"], row["user"]): {key: row[key] for key in SPENT[None]}
        for row in rows
        if row["deployment"] == "free"
    }


def free(store, **limits):
    prices = {"input_usd_per_million_tokens": 1000, "output_usd_per_million_tokens": 2000}
    return Budget(deployment="free", spend={"store": store, "time_zone": ZONE}, prices=prices, **limits)


def test_a_version_1_store_shows_every_total(store_url):
    today = restore(store_url)
    expected = {(period, user): spent for period in (today, today[:7]) for user, spent in SPENT.items()}
    assert usage(CTXBUDGET__DEFAULT__SPEND__STORE=store_url) == expected


def test_a_version_1_ledger_is_found_in_its_default_place(tmp_path):
    folder = tmp_path / ".ctxbudget"
    folder.mkdir()
    today = restore(str(folder / "spend.sqlite3"))
    assert usage(CTXBUDGET_HOME=str(folder))[today, None] == SPENT[None]
    assert usage(CTXBUDGET_HOME="", HOME=str(tmp_path))[today, None] == SPENT[None]


@pytest.mark.parametrize(
    ("limit", "allowed"),
    [("tokens_per_day", 24), ("tokens_per_month", 24), ("usd_per_day", 0.028), ("usd_per_month", 0.028)],
)
def test_version_1_totals_count_against_limits(store_url, server, limit, allowed):
    restore(store_url)
    per_user = client_of(server, free(store_url, per_user={limit: allowed}))
    for client, name in (
        (client_of(server, free(store_url, **{limit: allowed})), limit),
        (per_user, f"per_user.{limit}"),
    ):
        with pytest.raises(ctxbudget.SpendLimitReached) as refusal:
            client.chat.completions.create(**HELLO, user="ann")
        assert refusal.value.limit == name and not refusal.value.in_flight
    per_user.chat.completions.create(**HELLO, user="张三")
    assert len(server.bodies) == 1


def test_version_1_searches_count_against_their_limit(store_url):
    restore(store_url)
    searchers = [ctxbudget.search.Searcher(lambda query: PAGES, free(store_url, searches_per_day=n)) for n in (1, 2)]
    assert [searcher.search(QUESTION).status for searcher in searchers] == ["limit", "ok"]


def test_new_spend_is_added_to_version_1_totals(store_url, server):
    today = restore(store_url)
    client_of(server, free(store_url, tokens_per_day=500)).chat.completions.create(**HELLO)
    spent = usage(CTXBUDGET__DEFAULT__SPEND__STORE=store_url)
    assert spent[today, None] == spent[today[:7], None] == {**SPENT[None], "calls": 4, "tokens": 48, "usd": 0.056}


def test_a_version_1_reservation_still_holds(store_url, server):
    restore(store_url, hold_s=600)
    with pytest.raises(ctxbudget.SpendLimitReached) as refusal:
        client_of(server, free(store_url, tokens_per_day=500)).chat.completions.create(**HELLO)
    assert refusal.value.in_flight


def test_a_version_1_recording_is_added_to_and_replayed(tmp_path, server):
    path = Path(shutil.copy(RELEASED / "recording-v1.jsonl", tmp_path))
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    client_of(server, record=path).chat.completions.create(**HELLO)
    run("ctxbudget-bench", "cost", path, "--out", tmp_path)
    result = json.loads((tmp_path / "cost.json").read_text())
    tokens = ctxbudget.count(HELLO) + sum(ctxbudget.count(row["request"], api=row["api"]) for row in rows)
    assert result["skipped"] == [] and [(s["calls"], s["tokens_before"]) for s in result["scenarios"]] == [(4, tokens)]


def test_a_version_2_recording_is_added_to_and_audited(tmp_path, server):
    path = Path(shutil.copy(RELEASED / "recording-v2.jsonl", tmp_path))
    client_of(server, Budget(deployment="newer"), record=path).chat.completions.create(**HELLO)
    result = json.loads(run("ctxbudget-bench", "audit", path, "--json", "--keep", 1, "--out", tmp_path).stdout)
    (budget,), audited = result["budgets"], result["audited"]
    assert (result["skipped"], budget["calls"], budget["kept"]) == ([], 4, 1)
    assert (audited["calls"], audited["left_out"]["no_reply"]) == (2, 1)


def write_version_1_vectors(folder):
    """What `ctxbudget warm --to` wrote in 0.1.0, which at 85 MB is too large to keep here."""
    model, name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "embeddings.word_embeddings.weight"
    tokenizer, weights = (
        try_to_load_from_cache(model, file) or hf_hub_download(model, file)
        for file in ("tokenizer.json", "model.safetensors")
    )
    with safe_open(weights, "numpy") as file:
        table = file.get_tensor(name)
    centre = table[::61].mean(axis=0)

    def unit(rows):
        return (rows - centre) / (np.linalg.norm(rows - centre, axis=1, keepdims=True) + 1e-9)

    sample = unit(table[::7])
    basis = np.linalg.eigh(sample.T @ sample)[1][:, -320:]
    parts = (unit(rows) @ basis for rows in np.array_split(table, 50))
    scaled = [np.round(127 * rows / (np.abs(rows).max(axis=1, keepdims=True) + 1e-9)).astype(np.int8) for rows in parts]
    save_file({name: np.concatenate(scaled)}, folder / "model.safetensors")
    shutil.copyfile(tokenizer, folder / "tokenizer.json")


def test_version_1_vectors_rank_across_languages_with_no_other_model(tmp_path):
    folder = tmp_path / "vectors"
    folder.mkdir()
    write_version_1_vectors(folder)
    request = search(question="风力发电机投票的投票率是多少？")  # without vectors, its answer is missed
    (tmp_path / "r.json").write_text(json.dumps(request))
    # The folder is for hosts without a network, so nothing may come from the hub or its cache.
    env = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    env["CTXBUDGET__DEFAULT__RANKING__VECTORS"] = str(folder)
    fitted = run("ctxbudget", "fit", tmp_path / "r.json", "--max-input-tokens", 250, "--json-report", **env)
    report = json.loads(fitted.stderr)
    assert (report["ranker"], report["warnings"]) == ("fast", []) and "81 percent" in fitted.stdout
