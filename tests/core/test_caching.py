"""What is sent from call to call, and what that costs with a prompt cache."""

import json
from itertools import pairwise

import pytest
from builders import LONG_PAGE, PAGES, QUESTION, assistant, fit, small_talk, tool_round, user
from formats import as_anthropic, as_responses

import ctxbudget
from ctxbudget.benchmarks.audit.cost import Scenario
from ctxbudget.benchmarks.audit.traces import Traced
from ctxbudget.compressors import cache
from ctxbudget.compressors.ranking import Scorer
from ctxbudget.counting.prices import Tariff, Usage

SYSTEM = {"role": "system", "content": LONG_PAGE}


def calls(messages, model="gpt-5"):
    """The requests that an agent made on the way to `messages`."""
    ends = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    return [{"model": model, "messages": [SYSTEM, *messages[:end]]} for end in [*ends, len(messages)]]


def searches(count):
    def results(n):
        return [
            {
                "title": f"Log {n}.{i}",
                "url": f"https://logs.example/{n}/{i}",
                "content": " ".join(f"The boat {n}-{i}-{j} left Skerrow at dawn." for j in range(40)),
            }
            for i in range(6)
        ]

    return [m for n in range(count) for m in tool_round(results(n), arguments={"query": f"boat {n}"}, prefix=f"r{n}")]


def extensions(requests, **settings):
    sent = [fit(request, **settings).request for request in requests]
    lists = [request.get("messages") or request["input"] for request in sent]
    return [later[: len(earlier)] == earlier for earlier, later in pairwise(lists)]


def bill(requests, **settings):
    scenario = Scenario("", ctxbudget.Budget(**settings))
    for request in requests:
        scenario.add(Traced(0, request))
    return scenario.totals


@pytest.mark.parametrize("convert", [dict, as_responses, as_anthropic])
@pytest.mark.parametrize("ceiling", [4500, 8000, None])
def test_a_tool_loop_only_appends_until_one_batched_compaction(convert, ceiling):
    loop = [convert(request) for request in calls([user(QUESTION), *searches(8)])[1:]]
    assert sum(extensions(loop, max_input_tokens=ceiling)) in {4500: (4, 5), 8000: (5, 6), None: (7,)}[ceiling]
    assert not ceiling or not any(extensions(loop, max_input_tokens=ceiling, cache_aware=False)[-2:])


def orders(count):
    def order(n):
        return {"order_id": f"W{7000 + n}", "items": [{"sku": n * 31 + i, "price": i * 1.5} for i in range(20)]}

    return [m for n in range(count) for m in tool_round(order(n), name="get_order", prefix=f"o{n}")]


def test_a_loop_of_exact_output_compacts_in_batches_and_oldest_first():
    loop = calls([user("Audit the orders."), *orders(70)])[30:]
    assert sum(extensions(loop, max_input_tokens=8000)) >= 34
    for request in loop:
        outputs = [m for m in fit(request, max_input_tokens=8000).request["messages"] if m["role"] == "tool"]
        whole = [output in request["messages"] for output in outputs]
        assert whole == sorted(whole) and all(whole[-3:])
        assert all(
            "order_id=W7" in output["content"] for output, is_whole in zip(outputs, whole, strict=True) if not is_whole
        )


def test_a_new_process_ranks_each_search_of_a_loop_once(monkeypatch):
    ranked, rank = [], Scorer.rank
    monkeypatch.setattr(Scorer, "rank", lambda *arguments, **options: ranked.append(1) or rank(*arguments, **options))
    *_, before, last = calls([user(QUESTION), *searches(20)])
    cache.forget()
    fit(before, max_input_tokens=8000)
    assert len(ranked) == 19
    ranked.clear()
    fit(last)
    fit(last)
    assert len(ranked) <= 20


def test_max_turns_is_a_true_maximum_and_turns_go_in_batches():
    requests = calls(small_talk(40)[:-1])
    sent = (fit(request, max_turns=10).request["messages"] for request in requests)
    assert all(sum(m["role"] == "user" for m in messages) <= 11 for messages in sent)
    assert sum(extensions(requests, max_turns=10)) >= 25
    assert bill(requests, max_turns=10)["usd_after"] < bill(requests, max_turns=10, cache_aware=False)["usd_after"]


def test_the_models_cache_price_decides_whether_history_is_chosen_afresh():
    talk = small_talk(10, length=3)[:-1]
    assert all(extensions(calls(talk)))
    assert not all(extensions(calls(talk), prices={"cache_read_usd_per_million_tokens": 1.2}))
    assert not all(extensions([as_anthropic(request) for request in calls(talk)]))
    assert all(
        extensions([as_anthropic(request) | {"cache_control": {"type": "ephemeral"}} for request in calls(talk)])
    )


def test_an_evicted_fact_comes_back_at_the_end_and_the_prefix_stays():
    talk = [
        user("Any news?"),
        assistant("Some. I have booked it. It is done. They want the password gannet at the desk."),
        *small_talk(12),
        user("Which password do they want at the desk?"),
    ]
    *_, before, last = calls(talk)
    assert extensions([before, last], max_turns=10) == [True]
    assert "password gannet" in fit(last, max_turns=10).request["messages"][-1]["content"]


def test_cold_and_warm_caches_give_the_same_bytes():
    talk = [
        *small_talk(12),
        user(QUESTION),
        *searches(3),
        assistant("At dawn."),
        user("And the puffins?"),
        *tool_round(PAGES),
    ]
    warm = [fit(request).request for request in calls(talk)]
    for request, expected in zip(calls(talk), warm, strict=True):
        cache.forget()
        assert fit(request).request == expected == fit(expected).request


def test_prices_cover_cache_reads_writes_tiers_and_overrides():
    listed = ctxbudget.Budget().prices
    assert Tariff("claude-sonnet-4-5", listed).usd(Usage(100_000, 1000, 60_000, 30_000, 10_000)) == pytest.approx(
        0.03 + 0.018 + 0.075 + 0.06 + 0.015
    )
    assert Tariff("claude-sonnet-4-5", listed).usd(Usage(300_000)) == pytest.approx(1.8)
    assert Tariff("house-model", listed).usd(Usage(1000)) is None
    report = fit({"model": "house-model", "messages": [user("Hi")]}, prices={"input_usd_per_million_tokens": 2}).report
    assert json.loads(report.to_json())["usd_after"] == pytest.approx(report.tokens_after * 2e-6)
    with pytest.raises(ValueError, match="for one token"):
        ctxbudget.Budget(prices={"input_usd_per_million_tokens": 2e-6})
