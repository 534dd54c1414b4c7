"""Search replies in every shape and form."""

import json

import pytest
from builders import (
    EVIDENCE,
    LONG_PAGE,
    PAGES,
    PAGES_ZH,
    QUESTION,
    SYSTEM,
    assert_only_cut,
    assistant,
    chat,
    fit,
    search,
    sent,
    tool_round,
    user,
)

FERRY = PAGES[2]


def each(template, separator="\n\n"):
    return separator.join(template.format(n=n, **page) for n, page in enumerate(PAGES, 1))


def documents(template):
    return [template.format(repr(p["content"]), {"title": p["title"], "source": p["url"]}) for p in PAGES]


FORMS = {
    "json": json.dumps({"results": PAGES}),
    "indented json": json.dumps(PAGES, indent=2),
    "json in a string": json.dumps(json.dumps({"results": PAGES})),
    "json lines": "\n".join(map(json.dumps, PAGES)),
    "cut-off json": json.dumps({"results": PAGES})[:-200],
    "json after a line": "Here is what I found:\n" + json.dumps(PAGES),
    "python repr": repr({"results": PAGES, "next": None, "ok": True}),
    "code fence": f"```json\n{json.dumps(PAGES)}\n```",
    "unknown keys": json.dumps(
        {"x": {"y": [{"h": p["title"], "loc": p["url"], "blurb": p["content"]} for p in PAGES]}}
    ),
    "nested record": json.dumps(
        [{"score": 1, "doc": {"meta": {"title": p["title"], "url": p["url"]}, "body": p["content"]}} for p in PAGES]
    ),
    "keyed by url": json.dumps({p["url"]: {"title": p["title"], "text": p["content"]} for p in PAGES}),
    "mcp json": json.dumps({"content": [{"type": "text", "text": json.dumps(PAGES)}], "isError": False}),
    "mcp records": json.dumps(
        {"content": [{"type": "text", "text": each("Title: {title}\nURL: {url}\nContent: {content}")}]}
    ),
    "mcp block each": json.dumps([{"type": "text", "text": json.dumps(page)} for page in PAGES]),
    "documents repr": f"[{', '.join(documents('Document(metadata={1}, page_content={0})'))}]",
    "documents str": "\n\n".join(documents("page_content={0} metadata={1}")),
    "numbered links": each("{n}. [{title}]({url})\n\n{content}"),
    "bulleted links": each("- [{title}]({url}): {content}", "\n"),
    "heading links": each("### [{title}]({url})\n{content}"),
    "url under title": each("{n}. {title}\n   {url}\n   {content}"),
    "url beside title": each("[{n}] {title} - {url}\n{content}"),
    "bold title": each("{n}. **{title}**\n   URL: {url}\n   {content}"),
    "link last": each("## {title}\n{content}\n[Source]({url})"),
    "bare link last": each("### {n}. {title}\n\n{content}\n\nSource: {url}"),
    "labels": each("Title: {title}\nURL: {url}\nSnippet: {content}"),
    "chinese labels": each("标题: {title}\n摘要: {content}\n来源: {url}"),
    "run-in labels": each("[snippet: {content}, title: {title}, link: {url}]", ", "),
    "tags": each("<result><title>{title}</title><url>{url}</url><content>{content}</content></result>"),
}


def entry_with(text, sentence):
    return next(entry for entry in text.split("\n[") if sentence in entry)


@pytest.mark.parametrize("form", FORMS)
def test_the_answer_stays_under_its_own_number_title_and_url(form):
    text = sent(search(FORMS[form]), max_input_tokens=400)
    assert entry_with(text, EVIDENCE).startswith(f"3] {FERRY['title']} {FERRY['url']}\n")


IN_A_MESSAGE = [
    "json",
    "code fence",
    "python repr",
    "numbered links",
    "bulleted links",
    "link last",
    "bare link last",
    "labels",
    "chinese labels",
]


@pytest.mark.parametrize("form", IN_A_MESSAGE)
@pytest.mark.parametrize(
    "markers", [("", ""), ("[搜索结果开始]\n", "\n[搜索结果结束]"), ("<search_results>", "</search_results>")]
)
def test_results_in_the_users_message_shrink_and_the_words_around_them_stay(form, markers):
    before, after = f"Use these results.\n\n{markers[0]}", f"{markers[1]}\n\nQuestion: {QUESTION}"
    text = fit(chat(user(before + FORMS[form] + after)), max_input_tokens=400).request["messages"][1]["content"]
    assert text.startswith(before) and text.endswith(after)
    assert_only_cut(text, before + FORMS[form] + after)
    low, high = sorted(text.index(part) for part in (EVIDENCE, FERRY["url"]))
    assert FERRY["title"] in text and not any(page["url"] in text[low + 1 : high] for page in PAGES)
    assert (text.index(EVIDENCE) == low) == (FORMS[form].index(EVIDENCE) < FORMS[form].index(FERRY["url"]))


@pytest.mark.parametrize("template", ["<tool_response>\n{}\n</tool_response>", "Observation: {}"])
def test_results_sent_as_the_user_answer_the_question_before_them(template):
    request = chat(user(QUESTION), assistant("search: ferry"), user(template.format(FORMS["json"])))
    messages = fit(request, max_input_tokens=300).request["messages"]
    assert messages[:3] == request["messages"][:3]
    assert EVIDENCE in messages[3]["content"]


def test_the_system_prompt_is_compressed_only_inside_a_marker():
    def request(system):
        return {"model": "gpt-4o", "messages": [{**SYSTEM, "content": system}, user(QUESTION)]}

    assert fit(request(FORMS["json"])).request == request(FORMS["json"])
    text = sent(request(f"Be brief.\n<search_results>{LONG_PAGE}</search_results>\nCite."), max_input_tokens=200)
    assert EVIDENCE in text and text.startswith("Be brief.\n<search_results>") and "</search_results>\nCite." in text


def test_text_blocks_of_one_result_are_one_reply():
    request = search()
    request["messages"][-1]["content"] = [{"type": "text", "text": json.dumps(page)} for page in PAGES]
    (block,) = fit(request, max_results=2).request["messages"][-1]["content"]
    assert EVIDENCE in block["text"] and block["text"].count("https://") <= 2


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_coze_replies_one_object_a_query(ensure_ascii):
    replies = [{"data": {"doc_results": part}} for part in (PAGES_ZH[:4], PAGES_ZH[4:])]
    text = sent(search(json.dumps(replies, ensure_ascii=ensure_ascii), "青川峡谷的门票多少钱？"), max_input_tokens=250)
    assert entry_with(text, "成人门票为85元，学生半价。").startswith(
        "5] 青川峡谷游览攻略 https://travel.example/qingchuan"
    )


def test_answer_boxes_stay_and_ads_and_thumbnails_go():
    reply = {
        "answerBox": {"title": "Last sailing", "answer": "A quarter to seven"},
        "ads": [
            {
                "title": "Last boat deals",
                "link": "https://ads.example",
                "snippet": "The last boat back from Skerrow is on sale.",
            }
        ],
        "organic": [{**page, "thumbnail": "https://img.example/1.jpg"} for page in PAGES]
        + [
            {
                "title": "Boats",
                "url": "https://paid.example",
                "content": "Book the last boat from Skerrow.",
                "sponsored": True,
            }
        ],
        "pagination": {"next": "https://engine.example/?page=2"},
    }
    text = sent(search(reply))
    assert "A quarter to seven" in text and "https://engine.example/?page=2" in text
    assert not any(word in text for word in ("ads.example", "img.example", "paid.example"))


def test_the_cap_comes_after_ranking():
    text = sent(search(PAGES[3:] + PAGES[:3]), max_results=1)
    assert 'shown="1 of 10"' in text and "[10] Ferry information" in text and EVIDENCE in text


def test_duplicates_go_within_and_across_rounds():
    tracked = {**FERRY, "url": "http://WWW.alderferries.example/skerrow/?utm_source=x#top", "content": EVIDENCE}
    mirrored = {**FERRY, "url": "https://mirror.example/copy"}
    request = chat(user(QUESTION), *tool_round([*PAGES, tracked, mirrored]), *tool_round(PAGES, prefix="again"))
    text = sent(request, max_results=20)
    assert text.count(EVIDENCE) == 1 and text.count("alderferries") == 1 and "mirror.example" not in text
    assert "all repeat earlier results" in text


def test_two_results_with_one_url_and_different_text_are_both_results():
    dogs = {**FERRY, "content": "Dogs ride free on the last boat back from Skerrow."}
    text = sent(search([*PAGES, dogs]))
    assert entry_with(text, EVIDENCE).startswith("3] ") and entry_with(text, dogs["content"]).startswith("11] ")


def test_a_page_fetched_after_its_snippet_is_no_duplicate():
    snippets = [{**page, "content": page["content"][:60]} for page in PAGES]
    fetched = tool_round(LONG_PAGE, name="fetch", arguments={"url": FERRY["url"]}, prefix="fetch")
    assert EVIDENCE in sent(chat(user(QUESTION), *tool_round(snippets), *fetched))


def test_links_inside_a_page_do_not_make_it_a_list_of_results():
    page = (
        "\n".join(f"- [Section {i}](https://other.example/{i}): more to read here" for i in range(3))
        + "\n\n"
        + LONG_PAGE
    )
    text = sent(search(page, name="fetch", arguments={"url": "https://page.example/"}))
    assert entry_with(text, EVIDENCE).startswith("1] https://page.example/")


def test_encrypted_results_are_never_touched():
    request = search([{**page, "encrypted_content": "QUJD" * 50} for page in PAGES])
    assert fit(request).request == request
