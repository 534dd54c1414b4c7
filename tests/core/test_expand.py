"""What `expand` finds, and the map that tells the model what there is to find."""

import json
import re

import pytest
from builders import EVIDENCE, PAGES, PAGES_ZH, QUESTION, assistant, chat, fit, search, small_talk, tool_round, user
from formats import as_anthropic, as_gemini, as_responses

import ctxbudget

LEAN = ctxbudget.Budget(keep=0.8)
SILT, ABOUT_SILT = "42,000 tonnes", {"about": "How much silt was dredged?"}
TOOLS = {"tools": [ctxbudget.expand_tool()]}
GUIDE = "\n\n".join(f"## {page['title']}\n\n{page['content']}" for page in PAGES)
AS_PROMPT = "\n\n".join(f"[{n}] {p['title']}\nURL: {p['url']}\n{p['content']}" for n, p in enumerate(PAGES, 1))


def sent(request, budget=LEAN):
    return json.dumps(ctxbudget.fit(request, budget).request, ensure_ascii=False)


def tokens(text):
    return ctxbudget.count(chat(user(text))) - ctxbudget.count(chat(user("")))


@pytest.mark.parametrize(
    "request_",
    [
        search(),
        as_responses(search()),
        as_anthropic(search()),
        as_gemini(search()),
        search(GUIDE, name="fetch"),
        chat(user(f"Sources:\n\n{AS_PROMPT}\n\nQuestion: {QUESTION}")),
        chat(
            user("Any news?"),
            *tool_round(PAGES[:2]),
            assistant("Some."),
            user(QUESTION),
            *tool_round(PAGES[2:], prefix="b"),
        ),
        chat(
            user("Any news?"),
            assistant(PAGES[1]["content"]),
            *small_talk(14),
            user(QUESTION),
            *tool_round(PAGES[2:]),
            ctxbudget={"history": {"recall": False}},
        ),
    ],
    ids=["chat", "responses", "anthropic", "gemini", "a page", "a prompt", "an old search", "an old answer"],
)
def test_a_subject_alone_finds_what_was_cut_and_nothing_that_was_sent(request_):
    budget = LEAN.replace(max_input_tokens=500)
    more = ctxbudget.expand(request_, ABOUT_SILT, budget)
    assert SILT not in sent(request_, budget) and SILT in more and tokens(more) < 400
    assert EVIDENCE in sent(request_, budget) and EVIDENCE not in ctxbudget.expand(
        request_, {"about": QUESTION}, budget
    )


def test_in_chinese():
    request = search(PAGES_ZH, "青川大桥是哪一年通车的？")
    assert "汉代铜鼓" not in sent(request) and "汉代铜鼓" in ctxbudget.expand(
        request, {"about": "博物馆的镇馆之宝"}, LEAN
    )


def test_it_says_when_there_is_nothing_more():
    assert "Nothing more" in ctxbudget.expand(search(), {"about": "quantum chromodynamics"}, LEAN)
    assert "Nothing more" in ctxbudget.expand(search(PAGES[2:3]), {"result": 1}, LEAN)


def test_the_numbers_of_the_map_and_of_the_reply_are_those_of_the_excerpts():
    request = search() | TOOLS
    left_out = re.search(r"Left out: (.*)", fit(request).request["messages"][-1]["content"])[1]
    named = re.findall(r"\[(\d+)\] ([^;…|]+)", left_out)
    assert named
    for number, title in named:
        page = PAGES[int(number) - 1]
        more = ctxbudget.expand(request, {"result": number})
        assert (
            page["title"].startswith(title.strip())
            and f"[{number}] {page['title']}" in more
            and page["content"] in more
        )


def test_a_heading_brings_its_section_and_an_excerpt_the_passage_around_it():
    request, budget = search(GUIDE, name="fetch"), LEAN.replace(max_input_tokens=120)
    assert PAGES[4]["content"] in ctxbudget.expand(request, {"about": PAGES[4]["title"]}, LEAN)
    assert "55 minutes" not in sent(request, budget) or "ten days" not in sent(request, budget)
    assert "refunded in full" in sent(request) + ctxbudget.expand(request, {"result": 1, "about": EVIDENCE}, LEAN)


def test_a_long_text_is_read_page_by_page_with_no_gap_and_no_repeat():
    gauges = [f"Gauge {i} on the river read {i * 7} metres at dawn." for i in range(500)]
    request = search(" ".join([*gauges, EVIDENCE]), name="fetch") | TOOLS
    seen = sent(request)
    for page in range(9):
        seen += (more := ctxbudget.expand(request, {"result": 1}, LEAN))
        request["messages"] += tool_round(more, name="expand", prefix=f"page{page}")
        assert ctxbudget.fit(request, LEAN).request["messages"][-1]["content"] == more
        if "Ask again" not in more:
            break
    assert 1 < page < 8 and [gauge for gauge in gauges if seen.count(gauge) != 1] == []


def test_a_log_that_the_ceiling_cut_is_searched():
    lines = [f"12:{i % 60:02} worker {i} finished its batch" for i in range(900)]
    lines[450] = "12:30 the kettle in room seven was switched off"
    request = chat(user("Did the build pass?"), *tool_round("\n".join(lines), name="bash"))
    budget = ctxbudget.Budget(max_input_tokens=600)
    assert "kettle" not in sent(request, budget) and lines[450] in ctxbudget.expand(
        request, {"about": "kettle"}, budget
    )


def test_what_is_blocked_or_masked_never_comes_back():
    page = PAGES[1] | {"content": f"{PAGES[1]['content']} Ring +44 7700 900123 about the silt."}
    spam = {"title": "Silt", "url": "https://spam.example/p", "content": "Gullwing sells dredged silt."}
    budget = LEAN.replace(ranking={"block_domains": ["spam.example"]}, results={"mask_numbers": True})
    request = search([spam, page, *PAGES[2:]]) | TOOLS
    seen = sent(request, budget) + "".join(
        ctxbudget.expand(request, asked, budget)
        for asked in (ABOUT_SILT, {"result": 1}, {"result": 2}, {"url": spam["url"]})
    )
    assert "Ring [phone]" in seen and "900123" not in seen and "Gullwing" not in seen


def test_a_list_that_is_partly_shown_says_how_much_is_missing():
    items = [f"- {sentence}" for page in PAGES[3:] for sentence in re.findall(r"\S.*?\.(?=\s|$)", page["content"])]
    text = fit(search("Things to know:\n" + "\n".join(items), "When do puffins come?", name="fetch"), keep=0.9).request[
        "messages"
    ][-1]["content"]
    missing, total = map(int, re.search(r"(\d+) of (\d+) list items", text).groups())
    assert (missing, total) == (sum(item not in text for item in items), len(items))


def test_the_map_names_sections_and_turns_only_for_a_model_that_can_ask():
    for request, words in (
        (search(GUIDE, name="fetch"), "sections "),
        (chat(*small_talk(30), user(QUESTION)), " turns"),
    ):
        assert re.search(f"Left out: [^\\\\]*{words}", sent(request | TOOLS, ctxbudget.Budget()))
        assert "expand" not in sent(request) and "sections " not in sent(request)


@pytest.mark.parametrize("ceiling", [300, 500, 900, 1400])
def test_the_map_takes_at_most_a_tenth(ceiling):
    request = chat(*small_talk(20), user(QUESTION), *tool_round(PAGES, GUIDE)) | TOOLS
    fitted = fit(request, max_input_tokens=ceiling)
    maps = [
        line for message in fitted.request["messages"] for line in re.findall("Left out: .*", message["content"] or "")
    ]
    assert sum(map(tokens, maps)) <= fitted.report.tokens_after / 10 and (maps or ceiling < 900)
