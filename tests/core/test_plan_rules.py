"""The small rules of planning, each on a request that needs it."""

import json

from builders import (
    LONG_PAGE,
    PAGES,
    QUESTION,
    SYSTEM,
    assistant,
    chat,
    fit,
    search,
    sent,
    small_talk,
    tool_round,
    user,
)

TINY = [
    {"title": f"Boat {i}", "url": f"https://b.example/{i}", "content": f"Boat {i} leaves at {i}."} for i in range(4)
]
SOURCES = "\n".join(f'<source id="{i}" url="{p["url"]}">{p["content"]}</source>' for i, p in enumerate(PAGES, 1))


def reasons(request, **settings):
    return {decision.reason for decision in fit(request, **settings).report.decisions}


def test_a_short_reply_is_left_alone_unless_it_passes_the_cap():
    assert "too short to be worth compressing" in reasons(search(TINY))
    assert sent(search(TINY), max_results=2).count("b.example") == 2


def test_a_summary_needs_a_whole_page_but_not_every_result():
    asked = "Summarise this page."
    assert "the question needs the whole text" in reasons(search(LONG_PAGE, asked, name="fetch"))
    assert "the question needs the whole text" not in reasons(search(question=asked))


def test_a_page_that_the_agent_opened_after_a_search_goes_whole():
    page = " ".join(page["content"] for page in PAGES[3:8])
    opened = tool_round(page, name="fetch", arguments={"url": PAGES[3]["url"]}, prefix="open")
    assert page in sent(chat(*search()["messages"][1:], *opened))
    assert page not in sent(chat(user(QUESTION), *opened))


def test_a_lone_page_that_was_cut_is_not_cut_again_unless_it_passes_its_cap():
    page = " … ".join(page["content"] for page in PAGES[2:8])
    request = search(page, name="fetch")
    assert page in sent(request)
    assert page not in sent(request, results={"max_page_tokens": 60})


def test_a_fitted_history_is_not_chosen_again():
    once = fit(chat(*small_talk(14, 4), user(QUESTION))).request
    assert reasons(once) == {"already fitted"}


def test_there_is_no_warning_of_a_text_in_hand_that_goes_whole():
    request = chat(*small_talk(6, 8), user(f"Proofread this.\n\n{LONG_PAGE}"), assistant("Done."), user("Shorten it."))
    assert not fit(request).report.warnings
    assert "should go whole" in fit(request, max_input_tokens=500).report.warnings[-1]


def test_sources_in_the_system_prompt_leave_no_cached_history_to_keep():
    talk = [*small_talk(8, 5), user(QUESTION)]
    cached = "as it was sent before, for the prompt cache"
    for system, is_kept in ((LONG_PAGE, True), (f"{LONG_PAGE}\nAnswer from these search results.\n{SOURCES}", False)):
        request = {"model": "gpt-5", "messages": [SYSTEM | {"content": system}, *talk]}
        assert (cached in reasons(request)) == is_kept


def test_a_draft_that_is_named_comes_back_though_the_cached_history_had_let_it_go():
    draft = f"Dear Morag,\n\n{PAGES[5]['content']} {PAGES[6]['content']}\n\nYours, Ian"
    talk = [user("Write a letter to Morag about the island."), assistant(draft), *small_talk(12, 5)]
    request = {"model": "gpt-5", "messages": [SYSTEM | {"content": LONG_PAGE}, *talk, user("Make the letter shorter.")]}
    assert draft in sent(request)


def test_a_short_run_of_searches_stays_for_a_request_to_go_on():
    rounds = [*tool_round(PAGES, arguments={"query": "boat"}), *tool_round(PAGES[::-1], prefix="next")]
    talk = [user(QUESTION), *rounds, assistant("I have looked.")]
    for asked, stays in (("Write a blog post.", True), ("What is the capital of Peru?", False)):
        assert stays == any(m["role"] == "tool" for m in fit(chat(*talk, user(asked))).request["messages"])


def test_only_a_last_paragraph_can_be_the_question_after_a_blocked_page():
    spam = "[2] Cheap boats\nhttps://spam.example/p\nWe sail daily.\n\nHave you asked Gullwing about it?"
    results = f"[1] {PAGES[2]['title']}\n{PAGES[2]['url']}\n{PAGES[2]['content']}\n\n{spam}"
    request = chat(user(f"Search results:\n\n{results}\n\nQuestion: {QUESTION}"))
    text = json.dumps(fit(request, ranking={"block_domains": ["spam.example"]}).request)
    assert QUESTION in text and "Gullwing" not in text


def test_the_words_around_an_announced_block_stay_whole_under_a_ceiling():
    rules = "Answer in one sentence. Name the pier. " * 6
    request = chat(user(f"{QUESTION}\n\n{rules}\n\n<context>\n{LONG_PAGE}\n</context>"))
    assert rules.strip() in sent(request, max_input_tokens=400)
