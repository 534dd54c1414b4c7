"""Where the ranker cannot tell what is needed, more is sent, and a cut is made only where it pays."""

import json

import pytest
from builders import (
    EVIDENCE,
    LONG_PAGE,
    PAGES,
    PAGES_ZH,
    QUESTION,
    assistant,
    chat,
    fit,
    search,
    sent,
    small_talk,
    tool_round,
    user,
)

import ctxbudget
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking.doubt import Doubt

FAULTS = ["leaks at the lid", "arrived with a dent", "is too loud", "never boils", "smells of plastic"]
TICKETS = [
    {
        "title": f"Order {7100 + i}",
        "url": f"https://desk.example/{i}",
        "text": f"I bought the Wren kettle on day {i + 1}. It {FAULTS[i % 5]}, which is a pity. Please advise on order {7100 + i}.",
    }
    for i in range(32)
]
TALK = "\n".join(
    f"{('Ines', 'Tom')[i % 2]}: {sentence}." for i, sentence in enumerate(LONG_PAGE.replace("\n\n", " ").split(". "))
)


@pytest.mark.parametrize("keep", [0.8, 0.95, 0.99])
@pytest.mark.parametrize(
    "request_",
    [
        search(),
        search(TALK, "What did Tom say that he liked?", name="fetch"),
        search(PAGES_ZH, "云岭有什么值得了解的？"),
    ],
    ids=["results", "a talk", "an open question"],
)
def test_with_no_ceiling_the_estimate_is_never_under_keep(request_, keep):
    assert fit(request_, keep=keep).report.expected_kept >= keep - 0.001


@pytest.mark.parametrize(
    "question", ["How many Wren kettles leak?", "Which faults do buyers of the Wren kettle report, and how often?"]
)
def test_a_count_over_records_gets_them_all(question):
    text = sent(search(TICKETS, question))
    assert all(ticket["text"] in text for ticket in TICKETS)


def test_a_cap_on_results_holds_and_is_named():
    records = "\n".join(f"<document><source>{t['url']}</source>\n{t['text']}\n</document>" for t in TICKETS)
    fitted = fit(chat(user(f"Search results:\n{records}\n\nHow many Wren kettles leak?")), max_results=10)
    text = fitted.request["messages"][-1]["content"]
    assert text.count("<document>") == 10 and "…" in text and "22 of 32 results" in " ".join(fitted.report.warnings)


@pytest.mark.parametrize(
    "question", ["My aunt forwarded this. Anything that should put me off?", "房东发来的，帮我掌掌眼"]
)
def test_a_page_that_the_question_gives_no_words_for_goes_whole(question):
    text = sent(search(LONG_PAGE, question, name="fetch", arguments={"url": "https://a.example/terms"}))
    assert all(page["content"] in text for page in PAGES[3:]) and "none looks relevant" not in text


def test_the_lexical_ranker_does_not_cut_what_it_cannot_read():
    text = sent(search([*PAGES_ZH[:3], PAGES[2]], "从岛上回来的末班船几点开？"), ranker="lexical")
    assert EVIDENCE in text and "none looks relevant" not in text


def test_vowel_marks_do_not_hide_a_word():
    pages = [*PAGES, {"title": "מעבורת", "url": "https://f.example", "content": "הַמַּעְבֹּרֶת הָאַחֲרוֹנָה יוֹצֵאת בְּשָׁעָה 19:20."}]
    assert "19:20" in sent(search(pages, "מתי המעברת האחרונה יוצאת?"), max_input_tokens=200, ranker="lexical")


@pytest.mark.parametrize(
    "ask", ["See anything amiss?", "Tidy up the titles in these results", "按标题排个序", QUESTION]
)
def test_pasted_records_stay_unless_they_are_presented_as_sources_for_a_question(ask):
    request = chat(user(f"{ask}\n{json.dumps(PAGES * 2)}"))
    assert fit(request, keep=0.8).request == request
    assert "42,000" not in sent(chat(user(f"Search results:\n{json.dumps(PAGES * 2)}\n{QUESTION}")), keep=0.8)


def test_results_that_are_not_cut_for_want_of_evidence_are_still_blocked():
    request = chat(user(f"{json.dumps(PAGES)}\n{QUESTION}"))
    assert "42,000" not in sent(request, ranking={"block_domains": ["portalder.example"]})


def test_many_short_turns_stay_unless_a_cap_is_given():
    request = chat(*(m for i in range(25) for m in (user(f"Add item {i}."), assistant("Added."))), user("And now?"))
    assert fit(request).request == request
    assert sum(m["role"] == "user" for m in fit(request, max_turns=10).request["messages"]) <= 11


def test_a_guessed_window_cuts_nothing():
    code = "\n".join(f"def step_{i}(x):\n    return x + {i}" for i in range(4000))
    for model in ("house-model-8", "qwen-max"):
        request = chat(user("Review it."), *tool_round(code, name="read_file")) | {"model": model}
        assert ctxbudget.fit(request).request == request


def test_short_answers_with_figures_stay_in_the_summary():
    quotes = [
        m for job, n in (("roof", 5800), ("stairs", 1350)) for m in (user(f"And the {job}?"), assistant(f"Allow {n}."))
    ]
    text = sent(chat(*quotes, *small_talk(14, 3), user("So what is left over?")), cache_aware=False)
    assert "Allow 5800." in text and "Allow 1350." in text and "earlier_turns" in text


def test_a_picture_stays_while_it_may_be_meant_and_is_named_when_it_goes():
    picture = {"type": "image_url", "image_url": {"url": "https://img.example/receipt.jpg"}}
    shown = [user([{"type": "text", "text": "Here is my receipt."}, picture]), assistant("Thanks.")]

    def fitted(turns, question):
        return fit(chat(*shown, *small_talk(turns, 3), user(question)), cache_aware=False)

    assert "receipt.jpg" in str(fitted(7, "What is at the bottom?").request)
    assert "receipt.jpg" in str(fitted(14, "What was the total on the receipt?").request)
    gone = fitted(14, "When do puffins arrive?")
    assert "receipt.jpg" not in str(gone.request) and "[1] (picture)" in str(gone.request)
    assert "1 picture did not go" in " ".join(gone.report.warnings)


def test_a_page_goes_whole_if_excerpts_of_its_own_size_fall_short(monkeypatch):
    monkeypatch.setattr(Doubt, "kept", lambda doubt, value: 0.6)
    fitted = fit(request := search(f"{LONG_PAGE}\n\nA page of its own.", name="fetch"))
    assert fitted.request == request
    assert fitted.report.expected_kept == 1


@pytest.mark.parametrize(
    "question",
    [
        "My aunt is coming over on Friday. When does the last boat leave? https://ferries.example/times",
        "https://ferries.example/times 下周要带客户过去。末班船几点开？",
    ],
)
def test_a_link_beside_a_question_does_not_ask_for_the_whole_page(question):
    assert Question(question).on_whole_text < 0.2


def test_all_the_users_words_stay_while_they_are_few():
    said = [
        f"The quote from supplier {i} came in at {40 + i} pounds, and I think that we should take it up."
        for i in range(60)
    ]
    talk = [message for words in said for message in (user(words), assistant(LONG_PAGE[:500]))]
    text = sent(request := chat(*talk, user("So where did we land?")))
    assert all(words in text for words in said) and len(text) < len(json.dumps(request)) / 2


def test_a_position_may_be_in_any_earlier_list_if_the_last_answer_has_none():
    def listing(name):
        return [
            user(f"Give me some {name}."),
            assistant("\n".join(f"{i}. {name} {word}" for i, word in enumerate(FAULTS, 1))),
        ]

    talk = [*listing("kettles"), *small_talk(8, 3), *listing("toasters"), *small_talk(4, 3)]
    text = sent(chat(*talk, user("Back at the very start, what was the fourth one?")))
    assert "kettles never boils" in text and "toasters never boils" in text
