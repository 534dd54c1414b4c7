"""What may be cut, and what must come along: blocks of context, pasted text, ids, cursors and data."""

import json

import pytest
from builders import EVIDENCE, LONG_PAGE, LONG_PAGE_ZH, PAGES, QUESTION, assert_only_cut, chat, fit, search, sent, user

import ctxbudget

NOTICE = "<cut note="
OTHER_TEXT = LONG_PAGE.replace(PAGES[2]["content"], "")
MANUAL = "\n\n".join([*(OTHER_TEXT.replace(".", f" in {year}.") for year in (2019, 2020, 2021)), LONG_PAGE])


def with_context(role, opening="<kb>"):
    prompt = f"Be polite.\n{opening}\n{MANUAL}\n</kb>\nSign as Ann."
    messages = (
        [{"role": role, "content": prompt}, user(QUESTION)] if role == "system" else [user(f"{prompt}\n{QUESTION}")]
    )
    return {"model": "gpt-4o", "messages": messages}


@pytest.mark.parametrize("role", ["system", "user"])
@pytest.mark.parametrize(("tag", "opening"), [("kb", "<kb>"), ("<kb>", '<kb lang="en">')])
def test_a_bare_block_is_cut_by_choice_only_where_a_setting_names_its_tag(role, tag, opening):
    request = with_context(role, opening)
    assert fit(request).request == fit(request, results={"context_tags": ["other"]}).request == request
    fitted = fit(request, results={"context_tags": [tag]})
    text = fitted.request["messages"][0]["content"]
    assert text.startswith(f"Be polite.\n{opening}\n") and "\n</kb>\nSign as Ann." in text and EVIDENCE in text
    assert fitted.report.tokens_after < fitted.report.tokens_before / 2 and not fitted.report.warnings
    assert_only_cut(text, request["messages"][0]["content"])
    assert fit(fitted.request, results={"context_tags": [tag]}).request == fitted.request


@pytest.mark.parametrize(("tags", "words"), [(["my tag"], "not the name of a tag"), ("context", "context_tags")])
def test_a_mistake_in_the_tags_is_named(tags, words):
    with pytest.raises(ValueError, match=words):
        ctxbudget.Budget(results={"context_tags": tags})


PASTED = {
    "question last": (chat(user(f"{LONG_PAGE}\n\n{QUESTION}")), QUESTION, EVIDENCE),
    "question first": (chat(user(f"{QUESTION}\n\n{LONG_PAGE}")), QUESTION, EVIDENCE),
    "one line": (chat(user(f"{' '.join(LONG_PAGE.split())} {QUESTION}")), QUESTION, EVIDENCE),
    "own part": (chat(user([{"type": "text", "text": t} for t in (LONG_PAGE, QUESTION)])), QUESTION, EVIDENCE),
    "chinese": (chat(user(f"{LONG_PAGE_ZH}\n\n博物馆哪天闭馆？")), "博物馆哪天闭馆？", "每周一闭馆"),
    "bare context": (with_context("system"), "</kb>\nSign as Ann.", EVIDENCE),
}


@pytest.mark.parametrize("case", PASTED)
def test_pasted_text_is_excerpted_only_when_the_ceiling_leaves_no_other_way(case):
    request, words, evidence = PASTED[case]
    assert fit(request, max_input_tokens=ctxbudget.count(request)).request == request
    fitted = fit(request, max_input_tokens=300)
    text = sent(request, max_input_tokens=300)
    assert words in text and evidence in text and ctxbudget.count(fitted.request) <= 300
    assert text.count(NOTICE) == 1 and "only excerpts" in fitted.report.warnings[0]
    assert fit(fitted.request, max_input_tokens=300).request == fitted.request


def test_history_goes_and_a_larger_model_is_tried_before_pasted_text_is_cut():
    asked = user(f"{LONG_PAGE}\n\n{QUESTION}")
    request = chat(user("Hello"), {"role": "assistant", "content": MANUAL}, asked)
    assert sent(request, max_input_tokens=ctxbudget.count(chat(asked)) + 20).endswith(asked["content"])
    huge = chat(user(f"{MANUAL * 4}\n\n{QUESTION}")) | {"model": "gpt-4"}
    assert fit(huge, larger_models=["gpt-4o"]).request == huge | {"model": "gpt-4o"}


@pytest.mark.parametrize(
    "request_",
    [
        {"model": "gpt-4o", "messages": [{"role": "system", "content": LONG_PAGE}, user(QUESTION)]},
        chat(user(f"{LONG_PAGE}\n\n{QUESTION}") | {"ctxbudget": "pin"}),
    ],
    ids=["instructions", "pinned"],
)
def test_instructions_and_pins_are_never_excerpted(request_):
    with pytest.raises(ctxbudget.CannotFit):
        fit(request_, max_input_tokens=300)


def header_of(text, sentence):
    return next(entry for entry in text.split("\n[") if sentence in entry).partition("\n")[0]


@pytest.mark.parametrize(
    ("key", "value", "header"),
    [("id", "a{}f".format, '{"id": "a2f"}'), ("ref", "turn0search{}".format, "turn0search2"), ("index", int, "2] ")],
)
def test_a_tool_reply_keeps_its_ids_total_and_cursor(key, value, header):
    items = [{key: value(i), **page} for i, page in enumerate(PAGES)]
    fitted = fit(search({"items": items, "total": 4312, "meta": {"next_cursor": "Zm9v=="}}), max_input_tokens=250)
    text = fitted.request["messages"][-1]["content"]
    assert header in header_of(text, EVIDENCE) and '"total": 4312' in text and '"next_cursor": "Zm9v=="' in text
    assert fit(fitted.request, max_input_tokens=250).request == fitted.request


def test_ids_that_start_again_for_each_query_are_kept():
    batch = [{"results": [{"id": 70 + i, **page} for i, page in enumerate(part)]} for part in (PAGES[3:], PAGES[:3])]
    assert "72" in header_of(sent(search(batch), max_input_tokens=250), EVIDENCE)


def test_a_text_reply_keeps_its_cursor():
    listed = "\n\n".join(f"Title: {p['title']}\nURL: {p['url']}\nContent: {p['content']}" for p in PAGES)
    text = sent(search(f"Found 4312 results.\n\n{listed}\n\nNext cursor: Zm9v=="), max_input_tokens=250)
    assert EVIDENCE in text and "Found 4312 results." in text and "Next cursor: Zm9v==" in text


def test_a_text_reply_with_ids_of_its_own_is_edited_in_place():
    reply = "\n\n".join(
        f"Anchor: turn0s{i}\nTitle: {p['title']}\nURL: {p['url']}\n{p['content']}" for i, p in enumerate(PAGES)
    )
    text = fit(search(reply), max_input_tokens=250).request["messages"][-1]["content"]
    assert next(record for record in text.split("Anchor: ") if EVIDENCE in record).startswith("turn0s2\n")
    assert_only_cut(text, reply)


def test_the_sources_that_an_answer_box_cites_stay():
    reply = {"answer": "The last boat leaves at 18:45 [3], from Skerrow pier [5][10].", "results": PAGES}
    text = sent(search(reply), max_input_tokens=300, max_results=1)
    assert reply["answer"] in text and all(
        f"[{n}] {PAGES[n - 1]['title']} {PAGES[n - 1]['url']}" in text for n in (3, 5, 10)
    )


DATA = {
    "tasks": [
        {"id": i, "title": p["title"], "description": p["content"], "status": "open", "assignee": "ann"}
        for i, p in enumerate(PAGES)
    ],
    "tasks with links": [{**page, "status": "open", "due": "2031-01-05"} for page in PAGES],
    "orders": [{"order_id": f"A{i}", "amount": 20 + i, "note": page["content"]} for i, page in enumerate(PAGES)],
    "indexed orders": [
        {"_id": i, "_source": {"sku": f"A{i}", "quantity": 2, "description": p["content"]}} for i, p in enumerate(PAGES)
    ],
    "people": [{"name": f"Guest {i}", "note": "Wants a cabin on the upper deck.", "room": i} for i in range(40)],
}


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("name", ["list_items", "search_items"])
def test_records_that_are_data_stay_exact(kind, name):
    question = "Which of these are about boats?"
    for request in (
        search({"results": DATA[kind]}, question, name=name),
        chat(user(f"{question}\n\n{json.dumps(DATA[kind], indent=1)}")),
    ):
        assert fit(request).request == request
