"""A wrapped client under bugs of ours, threads and forks, and commands in a hostile home."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from builders import (
    QUESTION,
    assert_paired,
    fit,
    sample,
    search,
)
from test_cli import run

import ctxbudget
from ctxbudget.compressors import cache
from ctxbudget.compressors.ranking import Scorer
from ctxbudget.wire.chat import Chat


def wrapped(server, reports=None, **settings):
    client = openai.OpenAI(base_url=server.url, api_key="k")
    return ctxbudget.wrap(
        client, ctxbudget.Budget(**settings), on_report=None if reports is None else reports.append
    ).chat.completions.create


@pytest.mark.parametrize("ceiling", [5000, 1500, 300])
def test_a_bug_of_ours_does_not_stop_the_agent(server, monkeypatch, caplog, ceiling):
    cache.forget()
    monkeypatch.setattr(Scorer, "rank", lambda *_, **__: {}["Skerrow"[:3] + "rrow"])
    wrapped(server, reports := [], max_input_tokens=ceiling)(**sample("en"))
    assert (server.bodies[0] == sample("en")) == (ceiling == 5000) and ctxbudget.count(server.bodies[0]) <= ceiling
    assert_paired(server.bodies[0]["messages"])
    assert (
        "failed with KeyError" in reports[0].warnings[0]
        and caplog.records[0].levelname == "ERROR"
        and "'Skerrow'" not in caplog.text
    )


def test_a_bug_of_ours_lifts_no_limit(server, monkeypatch):
    cache.forget()
    monkeypatch.setattr(Scorer, "rank", None)
    with pytest.raises(ctxbudget.SpendLimitReached):
        wrapped(server, tokens_per_day=1000)(**search())
    with pytest.raises(TypeError):
        wrapped(server, on_error="raise")(**search())
    monkeypatch.setattr(Chat, "read", None)
    with pytest.raises(ctxbudget.CannotFit):
        wrapped(server, max_input_tokens=300)(**search())
    wrapped(server)(**search())
    assert server.bodies == [search()]


def test_one_client_across_threads_and_a_fork(server):
    create = wrapped(server, max_input_tokens=400, tokens_per_day=10**6)
    requests = [search(question=f"{QUESTION} Ticket {i}.") for i in range(24)]
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(create, **request) for request in requests]
        futures[0].result()
        child = multiprocessing.get_context("fork").Process(target=lambda: create(**sample("zh")))
        child.start()
        child.join(60)
        child.kill()
    assert child.exitcode == 0 and all(future.result() for future in futures)
    cache.forget()
    assert all(fit(request, max_input_tokens=400).request in server.bodies for request in [*requests, sample("zh")])


def test_a_home_that_cannot_be_written_to_is_no_obstacle(tmp_path):
    (tmp_path / "file").touch()
    stuck = {name: str(tmp_path / "file" / "home") for name in ("HOME", "HF_HOME", "CTXBUDGET_HOME")} | {
        "HF_HUB_OFFLINE": "1"
    }
    assert "18:45" in run("demo", **stuck).stdout
    assert run("usage", **stuck).stderr.count("\n") == 1
