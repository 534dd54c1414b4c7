"""Limits, exact output, the window, the report, and bad input."""

import json
import pickle

import pytest
from builders import (
    EVIDENCE,
    LONG_PAGE,
    PAGES,
    PAGES_ZH,
    QUESTION,
    SYSTEM,
    assert_paired,
    assistant,
    chat,
    fit,
    sample,
    search,
    sent,
    small_talk,
    tool_round,
    user,
)
from openai.types.chat import ChatCompletionMessage

import ctxbudget

LOG = "\n".join(f"2026-01-01 10:00:{i % 60:02} INFO worker {i} finished its batch." for i in range(500))
ORDERS = json.dumps({"count": 300, "orders": [{"id": i, "status": "open", "items": [i, i + 1]} for i in range(300)]})
CODE = "\n".join(f"def step_{i}(value):\n    return value + {i}" for i in range(300))
ISSUES = json.dumps(
    [{"state": "open", "title": page["title"], "url": page["url"], "body": page["content"]} for page in PAGES]
)


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("search_logs", LOG),
        ("search_orders", ORDERS),
        ("fetch", CODE),
        ("read_file", LONG_PAGE),
        ("list_issues", ISSUES),
    ],
    ids=["log", "json", "code", "file", "records"],
)
def test_exact_output_is_left_alone_and_the_report_says_why(name, output):
    request = search(output, name=name)
    fitted = fit(request)
    assert fitted.request == request
    assert "exact output" in fitted.report.decisions[-1].reason


def test_lines_are_cut_whole_with_a_notice_when_the_ceiling_forces_it():
    lines = fit(search(LOG, name="shell"), max_input_tokens=400).request["messages"][-1]["content"].split("\n")
    (notice,) = [line for line in lines if line not in LOG.split("\n")]
    assert f"{len(lines) - 1} of 500 lines" in notice and "narrow the call" in notice
    assert lines[0] == LOG.split("\n")[0] and lines[-1] == LOG.split("\n")[-1]


def test_json_is_cut_between_items_and_stays_json():
    body, notice = (
        fit(search(ORDERS, name="orders"), max_input_tokens=400).request["messages"][-1]["content"].split("\n")
    )
    orders = json.loads(body)["orders"]
    assert orders == json.loads(ORDERS)["orders"][: len(orders)] and f"{len(orders)} of 300 items" in notice


def test_tools_can_be_included_and_excluded():
    assert fit(search(), tools={"web_*": {"compress": "never"}}).request == search()
    assert "<results" in sent(search(LONG_PAGE, name="read_file"), tools={"read_file": {"compress": "always"}})
    with pytest.raises(ctxbudget.CannotFit):
        fit(search(), max_input_tokens=300, tools={"web_search": {"compress": "never"}})


def test_every_parallel_call_keeps_a_result():
    messages = fit(chat(user(QUESTION), *tool_round(PAGES[:3], PAGES[3:6], LOG)), max_input_tokens=110).request[
        "messages"
    ]
    assert_paired(messages)
    assert len(messages) == 6


def test_a_result_without_its_call_is_removed_and_reported():
    fitted = fit(chat(tool_round("42")[1], user("Hi")))
    assert fitted.request["messages"] == [SYSTEM, user("Hi")]
    assert any("without its call" in decision.reason for decision in fitted.report.decisions)


def test_sdk_objects_and_unknown_fields_pass_through():
    request = search() | {"vendor_option": {"a": 1}}
    call = request["messages"][2] | {"reasoning_content": "Let me look.", "extra_content": {"signature": "abc"}}
    request["messages"][2] = ChatCompletionMessage(**call)
    fitted = fit(request, max_input_tokens=300).request
    assert fitted["messages"][2] == call and fitted["vendor_option"] == {"a": 1}


def test_pinned_parts_that_cannot_fit_raise_with_the_figures():
    with pytest.raises(ctxbudget.CannotFit, match="the ceiling is 100") as raised:
        fit(chat(*small_talk(2), user(LONG_PAGE)), max_input_tokens=100)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.needed == ctxbudget.count(chat(user(LONG_PAGE))) and error.parts["question"] > 1000


@pytest.mark.parametrize(
    ("simple", "harder"),
    [
        ("When was the lighthouse lit?", "Compare the lighthouse with the museum."),
        ("When was the lighthouse lit?", "When was the lighthouse lit, and how tall is it?"),
        ("白鹭湾大桥什么时候通车？", "青川大桥和白鹭湾大桥哪个通车早？"),
        ("青川大桥有多长？", "青川大桥的长度、造价分别是多少？"),
    ],
)
def test_a_harder_question_gets_a_larger_window(simple, harder):
    pages = PAGES if simple.isascii() else PAGES_ZH
    easy, hard = fit(search(pages, simple)).report, fit(search(pages, harder)).report
    assert easy.kind == "fact" != hard.kind
    assert hard.window > easy.window


def test_more_retrieved_text_gets_a_larger_window():
    assert fit(search(PAGES[:3])).report.window < fit(search(PAGES)).report.window


def test_the_model_is_told_when_nothing_looks_relevant():
    fitted = fit(search(question="How do I configure Kubernetes ingress certificates?"))
    assert "none looks relevant" in fitted.request["messages"][-1]["content"] and fitted.report.tokens_after < 300
    assert "none looks relevant" not in sent(search())


def test_the_report_adds_up_and_measures_what_is_sent():
    request = sample("en")
    fitted = fit(request, max_input_tokens=600)
    report = json.loads(fitted.report.to_json())
    assert (report["tokens_before"], report["tokens_after"]) == (
        ctxbudget.count(request),
        ctxbudget.count(fitted.request),
    )
    for column in ("tokens_before", "tokens_after"):
        assert sum(part[column] for part in report["parts"].values()) == report[column]
    explained = {i for decision in report["decisions"] for i in range(decision["first"], decision["last"] + 1)}
    assert explained == set(range(len(request["messages"])))
    assert len(report["sources"]) == 11 and report["sources"][3]["reason"] == "a duplicate"
    assert f"-> {fitted.report.tokens_after} tokens" in str(fitted.report)


def test_shadow_mode_reports_but_sends_the_original():
    fitted = fit(search(), max_input_tokens=300, shadow=True)
    assert fitted.request == search() and fitted.report.shadow and fitted.report.tokens_after <= 300
    assert "CannotFit" in fit(search(), max_input_tokens=10, shadow=True).report.warnings[0]


def test_a_request_can_override_or_bypass_the_budget():
    assert fit(search() | {"ctxbudget": False}, max_input_tokens=10).request == search()
    fitted = fit(search() | {"ctxbudget": {"max_input_tokens": 200}}, max_input_tokens=5000)
    assert fitted.report.tokens_after <= 200 and "ctxbudget" not in fitted.request
    assert EVIDENCE in fitted.request["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("request_", "place"),
    [
        ("hello", "the request must be an object"),
        ({"model": "gpt-4o"}, "messages must be a list, but is missing"),
        ({"messages": []}, "messages is empty"),
        (chat("hi"), r"messages\[1\] must be an object"),
        (chat({"content": "hi"}), r"messages\[1\].role"),
        (chat({"role": "robot", "content": "hi"}), r"messages\[1\].role .* 'robot'"),
        (chat(user(5)), r"messages\[1\].content must be a string or a list"),
        (chat(user([{"type": "text"}])), r"messages\[1\].content\[0\].text"),
        (chat(user("hi"), {"role": "tool", "content": "x"}), r"messages\[2\].tool_call_id"),
        (chat(user("hi"), assistant("") | {"tool_calls": [{"id": "a"}]}), r"messages\[2\].tool_calls\[0\].function"),
        (chat(user("hi"), max_tokens="many"), "max_tokens must be a whole number"),
        (chat(user("hi"), tools={}), "tools must be a list"),
    ],
)
def test_a_malformed_request_is_refused_by_place(request_, place):
    for function in (ctxbudget.fit, ctxbudget.count):
        with pytest.raises(ctxbudget.InvalidRequest, match=place):
            function(request_)
