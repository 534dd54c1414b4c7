"""`ctxbudget.compress`, with documents as programs hold them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from builders import EVIDENCE, LONG_PAGE, LONG_PAGE_ZH, PAGES, QUESTION, fit, search
from test_replies import FORMS

from ctxbudget import Budget, BudgetError, InvalidRequest, compress

FERRY = PAGES[2]
TIGHT = Budget(max_input_tokens=150)
GIVEN = {
    "dicts": [{"title": p["title"], "url": p["url"], "text": p["content"]} for p in PAGES],
    "an engine's keys": [{"title": p["title"], "href": p["url"], "body": p["content"]} for p in PAGES],
    "objects": tuple(
        SimpleNamespace(page_content=p["content"], metadata={"title": p["title"], "source": p["url"]}) for p in PAGES
    ),
    "with scores": [(page, 0.5) for page in PAGES],
    "a reply": {"query": QUESTION, "results": PAGES},
    "a reply with an answer box": {"answer": "In the evening.", "results": PAGES},
    "a batch of replies": [{"results": PAGES[:2]}, {"results": PAGES[2:]}],
    "a batch of lists": [PAGES[:2], PAGES[2:]],
    "mcp blocks": [{"type": "text", "text": json.dumps(PAGES)}],
    "bytes": json.dumps(PAGES).encode(),
    **FORMS,
}


def with_evidence(out):
    (document,) = (document for document in out.documents if EVIDENCE in document.text)
    return document


@pytest.mark.parametrize("form", GIVEN)
def test_the_answer_comes_back_with_its_place_title_and_url(form):
    out = compress(QUESTION, GIVEN[form], TIGHT)
    ferry = with_evidence(out)
    assert (ferry.index, ferry.title, ferry.url) == (2, FERRY["title"], FERRY["url"])
    assert ferry.score == max(document.score for document in out.documents)
    assert f"[3] {FERRY['title']} {FERRY['url']}\n{ferry.text}\n" in out.text


@pytest.mark.parametrize("wrap", [str, lambda text: {"text": text}], ids=["strings", "dicts"])
@pytest.mark.parametrize("question", [QUESTION, "博物馆哪天闭馆？"])
def test_spans_are_offsets_into_the_given_text(question, wrap):
    texts = ["", f" \r\n🙂 <b>Fish</b> &amp; chips.\r\n{LONG_PAGE}", LONG_PAGE_ZH]
    out = compress(question, map(wrap, texts), TIGHT)
    assert out.documents
    for document in out.documents:
        kept = "".join(texts[document.index][start:end] for start, end in document.spans)
        assert "".join(kept.split()) == "".join(document.text.replace("…", "").split())


@pytest.mark.parametrize("other", ["Hm.", "", {"title": "Gone"}, {"text": None}, {"snippet": ""}, FERRY["title"]])
def test_an_item_with_little_or_no_text_keeps_its_place(other):
    assert with_evidence(compress(QUESTION, [other, {"link": FERRY["url"], "snippet": EVIDENCE}])).index == 1


def test_spans_of_html_are_offsets_into_the_text_that_was_read():
    page = "".join(f"<p>{page['content']}</p>" for page in PAGES)
    ferry = with_evidence(compress(QUESTION, [f"<html><title>Boats</title><body>{page}</body></html>"], TIGHT))
    assert ferry.title == "Boats" and EVIDENCE in [ferry.full_text[start:end] for start, end in ferry.spans]


@pytest.mark.parametrize("ceiling", [1, 10, 30, 60, 100, 400])
def test_the_text_is_within_the_ceiling_and_says_when_nothing_fits(ceiling):
    out = compress(QUESTION, PAGES, Budget(max_input_tokens=ceiling))
    assert out.report.tokens_after <= ceiling < out.report.tokens_before
    assert (
        (EVIDENCE in out.text)
        == (ceiling >= 60)
        == all("none of the text" not in warning for warning in out.report.warnings)
    )


def test_fit_leaves_the_text_alone():
    request = search(compress(QUESTION, PAGES).text)
    assert fit(request).request == request


def test_blocking_masking_duplicates_and_the_cap_apply():
    blocked = {"url": "https://spam.example", "text": "The last boat back from Skerrow leaves at noon."}
    documents = [blocked, FERRY, FERRY, "Ring 13812345678 about the last boat back from Skerrow.", *PAGES[5:]]
    budget = Budget(max_results=2, ranking={"block_domains": ["spam.example"]}, results={"mask_numbers": True})
    out = compress(QUESTION, documents, budget)
    assert [document.index for document in out.documents] == [1, 3] and "Ring [phone]" in out.text


@pytest.mark.parametrize(
    "nothing", [[], "", [" "], [{"title": "Gone", "text": ""}], {"query": QUESTION, "results": []}]
)
def test_no_results_are_no_error(nothing):
    out = compress(QUESTION, nothing)
    assert out.documents == [] and 'shown="0 of' in out.text and not out.report.warnings


@pytest.mark.parametrize(
    ("question", "documents", "words"),
    [
        (" ", PAGES, "question must be a string .* empty"),
        (PAGES, QUESTION, "question must be a string .* list"),
        (QUESTION, None, "documents must be a list .* missing"),
        (QUESTION, Path("pages.json"), "documents must be a list .*Path"),
        (QUESTION, [EVIDENCE, 5], r"documents\[1\] must be a string or a dict .* int"),
        (QUESTION, [("Ferry", EVIDENCE)], r"documents\[0\] must be a string or a dict .* tuple"),
        (QUESTION, [{"text": 5}], r"documents\[0\].text must be a string"),
        (QUESTION, [{"id": 5}], "holds no text"),
        (QUESTION, {"error": "invalid api key"}, "holds no text"),
    ],
)
def test_bad_input_is_named(question, documents, words):
    with pytest.raises(InvalidRequest, match=words):
        compress(question, documents)


def test_a_number_is_no_budget():
    with pytest.raises(BudgetError, match=r"budget must be a ctxbudget\.Budget"):
        compress(QUESTION, PAGES, 500)
