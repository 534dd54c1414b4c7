"""`ctxbudget-bench compare`, against scripted models whose true loss is known."""

import json
import random
import re

import pytest
from builders import EVIDENCE, PAGES, QUESTION, chat, search, user
from formats import as_anthropic, as_gemini, as_responses
from loopback import completion
from scripted import TOOL, Use, written
from test_bench import bench

import ctxbudget
from ctxbudget import journal

SILT, RIGHT, WRONG = "42,000 tonnes", "Here is the fact.", "I cannot tell."
CALLS, NEEDING_SILT = 40, 10


def traces(tmp_path, calls=CALLS, convert=lambda request: request):
    """The answers to the first ten need a fact that has nothing to do with the question, and so is cut."""
    rows = [convert(search(question=f"Case {number}. {QUESTION}")) for number in range(calls)]
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "t.jsonl"


def model(server, asks=False, slips=0.0, judge=None):
    def reply(path, body):
        text = json.dumps(body)
        if "Verdict:" in text:
            first, second = (RIGHT in re.search(rf'\\"{name}\\": (.{{30}})', text)[1] for name in "AB")
            verdict = judge or ("same" if first == second else "A" if first else "B")
            return 200, written(path, body, [f"One has the fact.\nVerdict: {verdict}"])
        has_it = (SILT if int(re.search(r"Case (\d+)", text)[1]) < NEEDING_SILT else EVIDENCE) in text
        if asks and not has_it and '"expand"' in text:
            return 200, written(path, body, [Use("expand", {"about": "tonnes of silt dredged"})])
        return 200, written(path, body, [RIGHT if has_it and random.Random(text).random() >= slips else WRONG])

    server.reply = reply


def compare(server, path, *options, cap=("--max-usd", 50)):
    output = bench("compare", path, "--url", server.url, "--keep", 0.8, "--out", path.parent, *cap, *options)
    result = path.parent / "compare.json"
    return json.loads(result.read_text()) if result.exists() else output


def test_it_finds_the_true_loss_and_lists_the_worst_calls_first(server, tmp_path, home):
    model(server)
    outcome = compare(server, traces(tmp_path))
    assert outcome["cut"] == {"better": 0, "same": 30, "worse": 10} and outcome["again"]["same"] == CALLS
    assert outcome["extra_worse"]["low"] < outcome["extra_worse"]["share"] == 0.25 < outcome["extra_worse"]["high"]
    assert outcome["extra_worse"]["low"] > 0
    assert {one["line"] for one in outcome["calls"][:NEEDING_SILT]} == set(range(1, NEEDING_SILT + 1))
    journal.flush()
    assert not list(home.glob("spend*"))


@pytest.mark.parametrize("convert", [dict, as_responses, as_anthropic, as_gemini])
def test_a_model_that_asks_for_more_loses_nothing_in_any_format(server, tmp_path, convert):
    model(server, asks=True)
    outcome = compare(server, traces(tmp_path, 12, convert), "--keep", 0.5)
    assert outcome["cut"] == {"better": 0, "same": 12, "worse": 0}
    assert sum(one["answers"]["cut"]["expansions"] for one in outcome["calls"]) == NEEDING_SILT
    assert all(one["answers"]["cut"]["text"] == RIGHT for one in outcome["calls"])


def test_a_models_own_slips_are_not_laid_at_our_door(server, tmp_path):
    model(server, asks=True, slips=0.3)
    outcome = compare(server, traces(tmp_path))
    assert outcome["cut"]["worse"] > 2 and outcome["again"]["worse"] > 2
    assert outcome["extra_worse"]["low"] < 0 < outcome["extra_worse"]["high"]


def test_a_judge_that_favours_a_place_finds_nothing_and_one_with_no_verdict_is_counted(server, tmp_path):
    model(server, judge="A")
    assert compare(server, traces(tmp_path, 4))["cut"] == {"better": 0, "same": 4, "worse": 0}
    assert not any(re.search(r"uncut|ctxbudget|Run \w{8}", raw.decode()) for raw in server.raw if b"Verdict" in raw)
    model(server, judge="unsure")
    (tmp_path / "compare.progress.jsonl").unlink()
    assert len(compare(server, traces(tmp_path, 4))["not_judged"]) == 4


def test_without_a_cap_it_states_the_cost_and_sends_nothing(server, tmp_path):
    output = compare(server, traces(tmp_path), cap=())
    assert re.search(r"40 calls.*\$\d", output) and "--max-usd" in output and not server.bodies
    with pytest.raises(ctxbudget.BudgetError, match="--max-tokens"):
        compare(server, traces(tmp_path), "--model", "a-model-of-our-own")
    assert not server.bodies


def test_it_stops_below_its_cap_and_goes_on_without_paying_twice(server, tmp_path):
    model(server)
    answer, billed = server.reply, []

    def at_full_price(path, body):
        billed.append(ctxbudget.count(body) + 2)
        return 200, answer(path, body)[1] | {"usage": {"prompt_tokens": billed[-1] - 2, "completion_tokens": 2}}

    server.reply = at_full_price
    for _ in range(2):
        with pytest.raises(ctxbudget.BudgetError, match="cap was reached"):
            compare(server, traces(tmp_path, 12), cap=("--max-tokens", 30_000))
        assert 25_000 < sum(billed) <= 30_000
    outcome = compare(server, traces(tmp_path, 12))
    assert outcome["cut"]["worse"] == NEEDING_SILT and outcome["tokens"] == sum(billed)
    assert len(set(server.raw)) == len(server.raw) and outcome["tokens_saved"] > 0.3


def test_a_run_that_compares_nothing_names_the_cause_and_keeps_the_earlier_result(server, tmp_path):
    model(server)
    earlier = compare(server, traces(tmp_path, 2))
    server.reply = lambda *_: (401, {"error": {"message": "No."}})
    with pytest.raises(ctxbudget.BudgetError, match=r"127.0.0.1/v1/chat/completions failed.*--key-env"):
        compare(server, traces(tmp_path, 2), "--keep", 0.7)
    assert json.loads((tmp_path / "compare.json").read_text()) == earlier


def test_the_arms_begin_differently_and_no_tool_is_run(server, tmp_path):
    called = {"id": "1", "type": "function", "function": {"name": "web_search", "arguments": '{"q": "boats"}'}}
    server.reply = lambda *_: (200, completion({"content": None, "tool_calls": [called]}))
    rows = [search() | {"tools": [{"type": "function", "function": TOOL}]}, chat(user("Hi"))]
    rows.append(as_responses(search(PAGES[:8])) | {"tools": [{"type": "mcp", "server_url": "https://app.example"}]})
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (only,) = compare(server, tmp_path / "t.jsonl")["calls"]
    assert len(server.bodies) == 3 and "web_search" in only["answers"]["cut"]["text"]
    for start in (
        lambda body: body["messages"][0]["content"],
        lambda body: body["tools"][0]["function"]["description"],
    ):
        assert len({start(body)[:14] for body in server.bodies}) == 3
