"""The promises of `fit`, over generated conversations and over real ones."""

import copy
import json
import os
import re
import subprocess
import sys
from itertools import pairwise

import pytest
from builders import PAGES, PAGES_ZH, QUESTION, assert_paired, assistant, chat, fit, sample, text_of, tool_round, user
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxbudget
from ctxbudget.compressors.marks import RESULTS, read_entries

ALL_PAGES = PAGES + [{"title": p["title"], "url": p["url"], "content": p["summary"]} for p in PAGES_ZH]
TEXTS = {page["url"]: page["content"] for page in ALL_PAGES}
EMBEDDED = re.compile(r"^<search_results>(\[.*\])</search_results>$", re.M)

questions = st.sampled_from(
    [
        QUESTION,
        "它呢？",
        "Compare the inn and the hostel.",
        "青川大桥多长？",
        "Summarise this page.",
        "Always answer in French.",
        "ok",
    ]
)
prose = st.lists(st.sampled_from([*TEXTS.values(), "Yes.", "好的。"]), min_size=1, max_size=3).map("\n".join)
replies = st.lists(st.sampled_from(ALL_PAGES), min_size=1, max_size=12)
logs = st.integers(1, 120).map(lambda n: "\n".join(f"12:00:{i:02} INFO step {i} ok;" for i in range(n)))
records = st.integers(0, 80).map(lambda n: json.dumps([{"id": i, "seat": f"{i}A"} for i in range(n)]))


@st.composite
def conversations(draw):
    messages = []
    turns = draw(st.integers(1, 3) | st.integers(1, 14))
    for turn in range(turns):
        question = draw(questions)
        embedded = draw(st.integers(0, 5)) == 0
        messages.append(
            user(f"<search_results>{json.dumps(draw(replies))}</search_results>\n{question}" if embedded else question)
        )
        for step in range(draw(st.integers(0, 3 if turn == turns - 1 else 1))):
            outputs = draw(st.lists(replies | replies | logs | records, min_size=1, max_size=3))
            messages += tool_round(*outputs, arguments={"query": draw(questions)}, prefix=f"c{turn}_{step}")
        if turn < turns - 1:
            messages.append(assistant(draw(prose)))
    return chat(*messages), question


budgets = st.builds(
    ctxbudget.Budget,
    max_input_tokens=st.none() | st.integers(20, 400) | st.integers(400, 5000),
    max_results=st.integers(1, 10),
    max_turns=st.sampled_from([0, 1, 3, 10]),
    ranker=st.sampled_from(["fast", "lexical"]),
)


def assert_valid(fitted, original):
    messages = fitted["messages"]
    assert_paired(messages)
    assert messages[0] == original["messages"][0] and messages[1]["role"] == "user"

    def neighbours(request):
        return {(a["role"], b["role"]) for a, b in pairwise(request["messages"])}

    assert neighbours(fitted) <= neighbours(original) | {("user", "assistant"), ("assistant", "user")}


def assert_whole_sentences(excerpt, original):
    for piece in filter(None, map(str.strip, excerpt.split("…"))):
        assert re.search(rf"(^|\. |。){re.escape(piece)}(?<=[.。])", original)


@settings(max_examples=250)
@given(conversations(), budgets)
def test_the_promises_hold(conversation, budget):
    request, question = conversation
    untouched = copy.deepcopy(request)
    try:
        fitted = ctxbudget.fit(request, budget)
    except ctxbudget.CannotFit:
        newest = next((m for m in reversed(request["messages"]) if m["role"] != "tool"), {}).get("tool_calls") or []
        stubs = [{"role": "tool", "tool_call_id": call["id"], "content": "<cut/>"} for call in newest]
        pinned = chat(
            user(f"<search_results><cut/></search_results>\n{question}"),
            assistant(None) | {"tool_calls": newest},
            *stubs,
        )
        assert ctxbudget.count(pinned) > budget.max_input_tokens
        return
    assert request == untouched
    assert ctxbudget.count(fitted.request) == fitted.report.tokens_after <= fitted.report.ceiling
    assert_valid(fitted.request, request)
    asked = [m for m in fitted.request["messages"] if m["role"] == "user"]
    assert asked[-1]["content"].endswith(question) and len(asked) <= budget.max_turns + 1
    for message in fitted.request["messages"]:
        for block in RESULTS.finditer(text_of(message)):
            _, documents = read_entries(block[3])
            assert len(documents) == int(block[1]) <= budget.max_results
            for document in documents:
                assert_whole_sentences(document.text, TEXTS[document.url])
        if message["role"] == "user" and (embedded := EMBEDDED.search(message["content"])):
            for record in json.loads(embedded[1]):
                assert_whole_sentences(record["content"], TEXTS[record["url"]])
    if budget.max_input_tokens is None:
        current = request["messages"][max(i for i, m in enumerate(request["messages"]) if m["role"] == "user") :]
        assert all(
            m in fitted.request["messages"] for m in current if m["role"] == "tool" and "http" not in m["content"]
        )
    assert ctxbudget.fit(request, budget).request == fitted.request
    again = ctxbudget.fit(fitted.request, budget)
    assert again.request == fitted.request, f"{fitted.report}\n{again.report}"


def test_with_nothing_to_gain_the_request_goes_out_as_it_came():
    request = chat(
        user("Hi"), assistant("Hello"), user(QUESTION), *tool_round(json.dumps(PAGES[2:3], indent=1)), temperature=0
    )
    assert json.dumps(fit(request).request) == json.dumps(request)


def test_another_process_gives_the_same_bytes():
    program = "import ctxbudget, json, sys; print(json.dumps([ctxbudget.fit(r).request for r in json.load(sys.stdin)]))"
    requests = [sample("en"), sample("zh")]
    run = subprocess.run(
        [sys.executable, "-c", program],
        input=json.dumps(requests),
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert run.stdout.strip() == json.dumps([fit(request).request for request in requests])


class Broken:
    def __init__(self, result):
        self.result = result

    def score(self, question, passages):
        return self.result(passages)


@pytest.mark.parametrize("result", [lambda _: 1 / 0, lambda _: [1.0], lambda passages: [float("nan")] * len(passages)])
def test_a_ranker_that_fails_gives_way_to_the_next(result):
    fitted = fit(sample("en"), ranker=Broken(result))
    assert fitted.request == fit(sample("en")).request
    assert fitted.report.ranker == "fast" and "Broken ranker failed" in fitted.report.warnings[0]


def test_missing_word_vectors_give_way_to_the_lexical_ranker_with_one_warning(tmp_path, caplog):
    for _ in range(2):
        fitted = fit(sample("en"), ranking={"vectors": str(tmp_path)})
    assert fitted.request == fit(sample("en"), ranker="lexical").request
    assert fitted.report.ranker == "lexical" and fitted.report.warnings and len(caplog.records) == 1


@pytest.mark.parametrize("spare", [150, 600, 2500, None])
def test_real_tool_calling_conversations_come_out_valid(rows, spare):
    for run in rows("agent_runs.jsonl.xz"):
        messages = run["messages"]
        last_result = max((i for i, m in enumerate(messages) if m["role"] == "tool"), default=1)
        for end in {len(messages), last_result + 1}:
            request = {"model": "gpt-4o", "messages": messages[:end]}
            ceiling = spare and ctxbudget.count({"model": "gpt-4o", "messages": messages[:1]}) + spare
            try:
                fitted = fit(request, max_input_tokens=ceiling)
            except ctxbudget.CannotFit:
                assert spare == 150
                continue
            assert_valid(fitted.request, request)
            assert ctxbudget.count(fitted.request) <= fitted.report.ceiling
            assert fit(fitted.request, max_input_tokens=ceiling).request == fitted.request, run["id"]
