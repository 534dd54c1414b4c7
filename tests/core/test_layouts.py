"""Retrieved material in an app's own frame is found and cut, and every word of it stays under its own mark."""

import json
import re
from xml.etree import ElementTree

import pytest
from builders import EVIDENCE, PAGES, PAGES_ZH, QUESTION, assert_only_cut, fit, text_of, user
from layouts import AFTER, BEFORE, FRAMES, GROUPS, SETTINGS, Frame, grouped, request

from ctxbudget.compressors.marks import RESULTS, read_entries

CHINESE = list(
    {p["summary"]: {"title": p["title"], "url": p["url"], "content": p["summary"]} for p in PAGES_ZH}.values()
)
PROMPTS = [name for name in SETTINGS if name != "tool"]


def text_in(request_):
    return "\n".join(map(text_of, request_["messages"]))


def sentences(page):
    return [sentence for sentence in re.findall(r"[^.。]+[.。]", page["content"]) if len(sentence.encode()) > 40]


def assert_cited_rightly(text, frame, pages):
    """The nearest mark before each kept sentence, or after it where marks follow, is that of a page that holds it."""
    if block := RESULTS.search(text):
        for document in read_entries(block[3])[1]:
            page = pages[int(document.number) - 1] if not document.url else None
            same_url = [p for p in pages if p is page or p["url"] == document.url]
            assert any(all(part.strip() in p["content"] for part in document.text.split("…")) for p in same_url)
        return
    marks = sorted(
        (m.start(), i) for i, mark in enumerate(frame.marks(pages)) for m in re.finditer(re.escape(mark), text)
    )
    for sentence in {sentence.strip() for page in pages for sentence in sentences(page)}:
        if (at := text.find(sentence)) >= 0:
            before, after = [i for start, i in marks if start < at], [i for start, i in marks if start > at]
            assert sentence in pages[after[0] if frame.follows else before[-1]]["content"]


@pytest.mark.parametrize("name", FRAMES)
def test_a_frame_is_cut_in_every_setting_and_the_apps_words_stay(name):
    for setting in SETTINGS:
        original = request(FRAMES[name], setting, QUESTION, PAGES)
        text = text_in(fit(original, max_input_tokens=500).request)
        assert all(words in text for words in (EVIDENCE, QUESTION, BEFORE, AFTER)), setting
        if (name, setting) != ("bold html", "tool"):  # as a tool's reply, that is one HTML page
            assert_cited_rightly(text, FRAMES[name], PAGES)
        if setting != "tool":
            assert_only_cut(text, text_in(original))


@pytest.mark.parametrize("name", ["dated links", "source below"])
def test_the_header_of_each_group_stays_even_if_its_query_found_nothing(name):
    setting, body = "system, in tags", grouped(FRAMES[name], GROUPS[0], PAGES)
    body = body.replace("A search for 'boats 2'", GROUPS[0].format(n=9) + "None.\n\nA search for 'boats 2'")
    fitted = fit({"model": "gpt-4o", "messages": SETTINGS[setting](QUESTION, body)}, window={"tokens": 300})
    text = text_in(fitted.request)
    assert all(GROUPS[0].format(n=n) in text for n in (1, 2, 3, 9)) and len(text) < len(body) / 2
    assert fit(fitted.request, window={"tokens": 300}).request == fitted.request


def test_a_line_of_introduction_does_not_make_the_marks_close_their_records():
    frame = Frame("Document [{n}] {title}\n\n{text}", "Document [{n}]", "\n", "Ten pages matched.\n{}")
    text = text_in(fit(request(frame, "system, in tags", QUESTION, PAGES), max_input_tokens=400).request)
    assert EVIDENCE in text
    assert_cited_rightly(text, frame, PAGES)


@pytest.mark.parametrize("start", ["Skerrow: ", "Skerrow (island) ", "Route 66 ", "[PDF] "])
@pytest.mark.parametrize("name", [name for name, frame in FRAMES.items() if "{title}" in str(frame.record)])
def test_titles_that_begin_alike_are_not_taken_for_the_frame(name, start):
    pages = [page | {"title": start * (place in (0, 3, 8)) + page["title"]} for place, page in enumerate(PAGES)]
    fitted = fit(request(FRAMES[name], "system, in tags", QUESTION, pages), max_input_tokens=500)
    text = text_in(fitted.request)
    assert EVIDENCE in text and pages[2]["title"] in text and len(fitted.report.sources) == len(PAGES)
    assert_cited_rightly(text, FRAMES[name], pages)


@pytest.mark.parametrize("name", ["bracketed numbers", "opaque brackets", "chinese ordinals", "unknown label"])
def test_the_parts_of_a_page_are_not_taken_for_records(name):
    def in_parts(text):
        return "## Answer 1\n" + text.replace(". ", ".\n[code]\n", 2).replace(". ", ".\n## Answer 2\n", 1)

    pages = [page | {"title": "Island Forum", "content": in_parts(page["content"])} for page in PAGES]
    fitted = fit(request(FRAMES[name], "system, in tags", QUESTION, pages), max_input_tokens=500)
    assert EVIDENCE in text_in(fitted.request) and len(fitted.report.sources) == len(PAGES)


def test_a_linked_title_keeps_its_own_brackets():
    pages = [page | {"title": "[PDF] " * (place == 2) + page["title"]} for place, page in enumerate(PAGES)]
    fitted = fit(request(FRAMES["dated links"], "tool", QUESTION, pages))
    assert [source.title for source in fitted.report.sources] == [page["title"] for page in pages]


def test_pages_that_open_with_links_are_not_taken_for_groups():
    menu = "- [Home](https://site.example/)\n- [News](https://site.example/news)\n- [Help](https://site.example/help)\n"
    pages = [page | {"content": menu + page["content"]} for page in PAGES]
    for name in ("unknown label", "numbered context", "headings with links"):
        fitted = fit(request(FRAMES[name], "system, in tags", QUESTION, pages), max_input_tokens=500)
        assert EVIDENCE in text_in(fitted.request) and len(fitted.report.sources) == len(PAGES)
        assert_cited_rightly(text_in(fitted.request), FRAMES[name], pages)


@pytest.mark.parametrize("name", ["json list", "json id last", "json by key"])
def test_json_in_a_prompt_is_still_json(name):
    pages = [page | {"content": page["content"].replace(". ", '. "A\\B"\n', 2)} for page in PAGES]
    text = text_in(fit(request(FRAMES[name], "system, in tags", QUESTION, pages), max_input_tokens=500).request)
    records = json.loads(re.search(r"<context>(.*)</context>", text, re.S)[1])
    assert 0 < len(records) < len(PAGES) and EVIDENCE in text


def test_escaped_xml_in_a_prompt_is_still_xml():
    pages = [page | {"content": page["content"].replace(". ", ". </hit> & <hit ref='evil'>. ")} for page in PAGES]
    text = text_in(
        fit(request(FRAMES["escaped tags"], "system, in tags", QUESTION, pages), max_input_tokens=500).request
    )
    hits = ElementTree.fromstring(re.search(r"<context>.*</context>", text, re.S)[0])
    assert EVIDENCE in text and {hit.get("ref") for hit in hits} < {*FRAMES["escaped tags"].marks(PAGES)}


def test_chunks_that_share_an_id_are_each_a_result():
    chunks = [f'<source id="1" name="ferries">{page["content"]}</source>' for page in PAGES]
    prompt = f"{BEFORE}\n<context>\n" + "\n".join(chunks) + f"\n</context>\n{QUESTION}"
    text = text_in(fit({"model": "gpt-4o", "messages": [user(prompt)]}, max_input_tokens=500).request)
    assert EVIDENCE in text and 1 < text.count('<source id="1" name="ferries">') == text.count("</source>")


@pytest.mark.parametrize("name", ["bracketed numbers", "unknown label", "headings with links"])
def test_the_last_record_is_never_taken_for_the_question(name):
    asking = {
        "title": "Bakery",
        "url": "https://bakery.example/",
        "content": f"{PAGES[-1]['content']}\nWho bakes the bread?",
    }
    fitted = fit(request(FRAMES[name], "question first", QUESTION, [*PAGES, asking]), max_input_tokens=300)
    assert EVIDENCE in text_in(fitted.request)
