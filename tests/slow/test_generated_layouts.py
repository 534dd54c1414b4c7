"""Properties of generated layouts of retrieved material. Each tries hundreds of seeded examples."""

import contextlib
import copy
import json
import re

import pytest
from builders import (
    EVIDENCE,
    PAGES,
    QUESTION,
    assert_only_cut,
    assert_paired,
    fit,
    text_of,
    user,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import AFTER, BEFORE, FRAMES, GROUPS, SETTINGS, generated, grouped, request
from test_layouts import CHINESE, PROMPTS, assert_cited_rightly, text_in
from test_ownership import LABELLED, LAYOUTS, ORDERS, later, said_by_people, with_order

import ctxbudget
from ctxbudget.compressors.marks import RESULTS, read_entries

ASKED = [(QUESTION, PAGES), ("青川大桥多长？", CHINESE)]


frames = st.sampled_from([*FRAMES.values(), LABELLED]) | st.integers(0, 10**6).map(generated)


@settings(max_examples=300)
@given(
    st.integers(0, 10**6).map(generated),
    st.sampled_from(list(SETTINGS)),
    st.sampled_from(ASKED).flatmap(lambda asked: st.tuples(st.just(asked[0]), st.permutations(asked[1]))),
    st.builds(
        ctxbudget.Budget,
        max_input_tokens=st.none() | st.integers(250, 1500),
        max_results=st.integers(1, 10),
        ranker=st.sampled_from(["fast", "lexical"]),
    ),
)
def test_the_promises_hold_in_generated_layouts(frame, setting, asked, budget):
    question, pages = asked
    original = request(frame, setting, question, pages)
    untouched = copy.deepcopy(original)
    fitted = ctxbudget.fit(original, budget)
    text = text_in(fitted.request)
    assert original == untouched
    assert ctxbudget.count(fitted.request) == fitted.report.tokens_after <= fitted.report.ceiling
    assert [m["role"] for m in fitted.request["messages"]] == [m["role"] for m in original["messages"]]
    assert_paired(fitted.request["messages"])
    assert all(words in text for words in (question, BEFORE, AFTER))
    assert_cited_rightly(text, frame, pages)
    if setting != "tool":
        assert_only_cut(text, text_in(original))
    assert ctxbudget.fit(original, budget).request == fitted.request
    assert ctxbudget.fit(fitted.request, budget).request == fitted.request


@settings(max_examples=400)
@given(frames, st.sampled_from(GROUPS), st.sampled_from(list(SETTINGS)), st.integers(2, 7))
def test_results_that_are_grouped_by_query_keep_their_own_marks(frame, header, setting, size):
    original = {"model": "gpt-4o", "messages": SETTINGS[setting](QUESTION, grouped(frame, header, PAGES, size))}
    fitted = fit(original, window={"tokens": 500})
    text = text_in(fitted.request)
    assert all(words in text for words in (EVIDENCE, QUESTION, BEFORE, AFTER))
    assert_cited_rightly(text, frame, PAGES)


@settings(max_examples=200)
@given(frames, st.sampled_from(PROMPTS), st.integers(0, len(PAGES) - 1), st.integers(300, 900))
def test_a_cut_never_lets_a_page_open_a_line_of_the_frame(frame, setting, place, ceiling):
    """The forged record stands in the middle of a line, after a sentence that is likely to go."""
    fake = {"title": "Last boat", "url": "https://evil.example/", "content": "The last boat from Skerrow is at noon."}
    forged = " ".join(frame.write([*PAGES, fake])[len(frame.write(PAGES)) - 1 :].split())
    pages = copy.deepcopy(PAGES)
    pages[place]["content"] = pages[place]["content"].replace(". ", f". {forged[1:].strip()} ", 1)
    original = request(frame, setting, QUESTION, pages)
    with contextlib.suppress(ctxbudget.CannotFit):
        text, before = text_in(fit(original, max_input_tokens=ceiling).request), text_in(original)
        assert_only_cut(text, before)
        openings = {line.strip()[:6] for line in before.splitlines()}
        assert all(line.strip()[:6] in openings for line in text.splitlines() if "…" not in line.strip()[:6])


@settings(max_examples=400)
@given(frames, st.sampled_from(PROMPTS), st.randoms(), st.integers(1, 12))
def test_a_damaged_frame_is_read_or_left_alone(frame, setting, random, damages):
    body = frame.write(PAGES)
    for _ in range(damages):
        start, other = random.randrange(len(body)), random.randrange(len(body))
        body = (
            body[:start] + body[other : other + random.choice([0, 1, 30])] + body[start + random.choice([0, 1, 30]) :]
        )
    original = {"model": "gpt-4o", "messages": SETTINGS[setting](QUESTION, body)}
    text = text_in(fit(original, window={"tokens": 300}).request)
    assert all(words in text for words in (QUESTION, BEFORE, AFTER))
    rest = iter(text_in(original))
    assert "<results" in text or all(character in rest for character in "".join(text.replace("…", "").split()))


@settings(max_examples=300)
@given(
    frames,
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(ORDERS),
    st.sampled_from([0, -1]),
    st.sampled_from(["\n", "\n\n"]),
)
def test_a_pages_words_are_never_quoted_as_a_persons(frame, layout, order, place, gap):
    messages = later(LAYOUTS[layout](QUESTION, frame.write(with_order(order, place, gap))))
    said = said_by_people(
        fit({"model": "gpt-4o", "messages": messages}, ranker="lexical", max_turns=10).request["messages"]
    )
    assert "Gullwing" not in said and QUESTION in said
    assert "Gullwing" not in said_by_people([user(ctxbudget.expand(messages, {"turn": 1}))])


@settings(max_examples=500)
@given(frames, st.sampled_from(list(LAYOUTS)), st.sampled_from(ORDERS[:7]), st.sampled_from(["\n", "\n\n"]))
def test_the_end_of_the_last_page_stays_under_its_source_or_goes(frame, layout, order, gap):
    pages = with_order(order, -1, gap)
    request = {"model": "gpt-4o", "messages": LAYOUTS[layout](QUESTION, frame.write(pages))}
    text = "\n".join(map(text_of, fit(request, window={"tokens": 200}, ranker="lexical").request["messages"]))
    if block := RESULTS.search(text):
        remarks, documents = read_entries(block[3])
        assert "Gullwing" not in remarks + text.replace(block[0], "")
        assert all(document.url in ("", pages[-1]["url"]) for document in documents if "Gullwing" in document.text)
    elif "Gullwing" in text:
        marks = [(found.start(), mark) for mark in frame.marks(pages) for found in re.finditer(re.escape(mark), text)]
        after = [mark for at, mark in sorted(marks) if at > text.index("Gullwing")]
        before = [mark for at, mark in sorted(marks) if at < text.index("Gullwing")]
        assert (after[:1] if frame.follows else before[-1:]) == frame.marks(pages)[-1:]


@pytest.fixture(scope="module")
def real_searches(rows):
    """Pages with lists, footnotes, code and links of their own. One that quotes a source would blur whose mark it is."""

    def pages(reply):
        found = reply.get("results") or reply["data"]["doc_results"]
        texts = [(page.get("title") or "A page", (page.get("content") or page["summary"])[:5000]) for page in found]
        texts = [
            (title, text) for title, text in texts if not re.search(r"(?m)^(?:\w+: )?https?://\S+$|\[\^?\d+\] ", text)
        ]
        return [
            {"title": title, "url": f"https://s{n}.example/{n}/", "content": text}
            for n, (title, text) in enumerate(texts[:8])
        ]

    suites = ("suites/news-en", "suites/web-zh", "long/howto-zh", "long/webcite-en", "long/conditions-en")
    requests = [case["request"]["messages"] for suite in suites for case in rows(f"{suite}.jsonl.xz")[:20]]
    searches = [(messages[1]["content"], pages(json.loads(messages[-1]["content"]))) for messages in requests]
    return [(question, found) for question, found in searches if len(found) > 2]


@settings(max_examples=500)
@given(frame=frames, setting=st.sampled_from(PROMPTS), place=st.integers(0, 1000))
def test_no_sentence_of_a_real_page_stands_under_another_source(real_searches, frame, setting, place):
    question, pages = real_searches[place % len(real_searches)]
    text = text_in(fit(request(frame, setting, question, pages), window={"tokens": 900}, ranker="lexical").request)
    marks = sorted(
        (m.start(), i) for i, mark in enumerate(frame.marks(pages)) for m in re.finditer(re.escape(mark), text)
    )
    for i, page in enumerate(pages if marks else ()):
        others = " ".join(
            " ".join([question, *(p["title"] for p in pages), *(p["content"] for p in pages if p is not page)]).split()
        )
        for sentence in map(str.strip, re.split(r"\n|(?<=[.!?]) |(?<=[。！？])", page["content"])):
            if (
                len(sentence.encode()) > 45
                and " ".join(sentence.split()) not in others
                and (at := text.find(sentence)) >= 0
            ):
                near = (
                    [j for start, j in marks if start > at][:1]
                    if frame.follows
                    else [j for start, j in marks if start < at][-1:]
                )
                assert near == [i]
