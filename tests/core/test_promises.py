"""The promises of `fit`, over generated conversations and over real ones."""

import json
from itertools import pairwise

import pytest
from builders import PAGES, PAGES_ZH, QUESTION, assert_paired, assistant, chat, fit, sample, tool_round, user
from hypothesis import strategies as st

import ctxbudget

ALL_PAGES = PAGES + [{"title": p["title"], "url": p["url"], "content": p["summary"]} for p in PAGES_ZH]
TEXTS = {page["url"]: page["content"] for page in ALL_PAGES}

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


def test_with_nothing_to_gain_the_request_goes_out_as_it_came():
    request = chat(
        user("Hi"), assistant("Hello"), user(QUESTION), *tool_round(json.dumps(PAGES[2:3], indent=1)), temperature=0
    )
    assert json.dumps(fit(request).request) == json.dumps(request)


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
