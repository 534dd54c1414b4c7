import json
import re

import pytest
from builders import (
    EVIDENCE,
    LONG_PAGE,
    PAGES,
    QUESTION,
    assert_paired,
    assistant,
    chat,
    fit,
    sample,
    sent,
    small_talk,
    text_of,
    tool_round,
    user,
)

from ctxbudget.compressors import shortening
from ctxbudget.compressors.compressing import Compressor
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Scorer


def questions(fitted):
    return [text_of(m).rpartition(">\n\n")[2] for m in fitted.request["messages"] if m["role"] == "user"]


def test_relevant_turns_stay_whole_and_others_become_a_summary():
    ferry = [user("What about the ferry?"), assistant(PAGES[2]["content"])]
    talk = small_talk(5, length=4)
    fitted = fit(
        chat(*talk[:4], *ferry, *talk[4:], user("What does an adult return on the ferry cost?")), cache_aware=False
    )
    messages = fitted.request["messages"]
    assert ferry[1] in messages and talk[1] not in messages and talk[-1] in messages
    assert "<earlier_turns" in messages[1]["content"] and talk[0]["content"] in messages[1]["content"]


@pytest.mark.parametrize("question", ["and the second one?", "它呢？"])
def test_the_last_exchange_stays_shortened_if_need_be(question):
    answer = f"There are two.\n1. Gannet Head\n2. Otter Stack\n\n{LONG_PAGE}"
    messages = fit(
        chat(*small_talk(3), user("Which sights?"), assistant(answer), user(question)), max_input_tokens=150
    ).request["messages"]
    assert messages[-3]["content"].endswith("Which sights?") and "2. Otter Stack" in messages[-2]["content"]
    assert messages[-1]["content"].endswith(question)


@pytest.mark.parametrize("max_turns", [0, 1, 3, 10])
def test_turns_are_evicted_first_in_first_out(max_turns):
    talk = [message for i in range(14) for message in (user(f"Question {i}?"), assistant(f"Answer {i}."))]
    fitted = fit(chat(*talk, user("Next?")), max_turns=max_turns, history={"relevant_only": False})
    assert questions(fitted) == [f"Question {i}?" for i in range(14 - max_turns, 14)] + ["Next?"]
    assert any(decision.action == "evicted" for decision in fitted.report.decisions)


@pytest.mark.parametrize(
    "instruction",
    [
        "Always answer in French.",
        "From now on, use metric units.",
        "以后都用英文回答。",
        "Never cite Wikipedia.",
        "请记住我对花生过敏。",
    ],
)
def test_standing_instructions_outlive_any_number_of_turns(instruction):
    request = chat(
        user(f"Hello there. {instruction}"), assistant("Fine."), *small_talk(60), user(QUESTION), *tool_round(PAGES)
    )
    text = sent(request, max_input_tokens=500)
    assert instruction in text and EVIDENCE in text


def test_the_summary_keeps_names_numbers_and_cited_urls():
    answer = "That is a fine idea. The Tidewater Museum opened in 1988. It is nice. More is written about all of this at https://tidewater.example/about if you care."
    text = sent(
        chat(*small_talk(1), user("Any museums?"), assistant(answer), *small_talk(2, length=10), user("Hello again")),
        history={"recall": False},
        cache_aware=False,
    )
    assert (
        "The Tidewater Museum opened in 1988." in text
        and "https://tidewater.example/about" in text
        and "It is nice." not in text
    )


def test_the_summary_is_bounded_however_long_the_conversation():
    for bound, settings in ((1000, {}), (200, {"history": {"summary_tokens": 200}})):
        report = fit(chat(*small_talk(300), user("Hello again")), **settings).report
        assert 0.8 * bound < max(d.tokens_after for d in report.decisions if d.action == "summarised") < bound + 20


@pytest.mark.parametrize(
    ("language", "question", "answer"),
    [("en", "What was my booking reference?", "QX-48213"), ("zh", "我的订单号是多少？", "YL-77305")],
)
def test_an_evicted_fact_comes_back_just_before_the_question(language, question, answer):
    request = chat(*sample(language)["messages"][1:13], *small_talk(20), user(question))
    last = fit(request, max_input_tokens=400).request["messages"][-1]["content"]
    assert answer in last and last.endswith(question)


def test_excerpts_come_back_from_the_uncut_text_of_earlier_results():
    earlier = [user(QUESTION), *tool_round(PAGES), assistant("At 18:45.")]
    last = fit(
        chat(*earlier, *small_talk(12), user("How much silt was removed from the harbour?")), cache_aware=False
    ).request["messages"][-1]["content"]
    assert "42,000 tonnes" in last and PAGES[1]["url"] in last


def test_a_page_from_the_turn_before_can_be_summarised():
    text = sent(chat(user(QUESTION), *tool_round(LONG_PAGE), assistant("At 18:45."), user("Now summarise that page.")))
    assert all(page["content"][-40:] in text for page in PAGES)


@pytest.mark.parametrize("ceiling", [150, 400, 1500, None])
def test_one_question_and_thirty_rounds(ceiling):
    def results(i):
        return (
            PAGES[2:3]
            if i == 7
            else [
                {
                    "title": f"Tide {i}",
                    "url": f"https://tides.example/{i}",
                    "content": " ".join(f"Gauge {i}-{j} read {j} metres at dawn." for j in range(60)),
                }
            ]
        )

    rounds = [m for i in range(30) for m in tool_round(results(i), arguments={"query": f"attempt {i}"}, prefix=f"r{i}")]
    messages = fit(chat(user(QUESTION), *rounds), max_input_tokens=ceiling).request["messages"]
    assert_paired(messages)
    assert messages[1] == user(QUESTION) and messages[-2] == rounds[-2]
    assert ceiling == 150 or EVIDENCE in json.dumps(messages)


def test_a_new_summary_replaces_the_old_one_and_keeps_its_instructions():
    messages = chat(user("Always answer in French."), assistant("Oui."))["messages"]
    for _ in range(3):
        messages = fit({"model": "gpt-4o", "messages": [*messages, *small_talk(12), user("Hello")]}).request["messages"]
        messages.append(assistant("Bonjour."))
    text = "\n".join(map(text_of, messages))
    assert len(re.findall("<earlier_turns", text)) == 1 and "Always answer in French." in text


def test_a_pinned_message_survives_and_its_mark_is_not_sent():
    pinned = assistant(PAGES[0]["content"])
    messages = fit(
        chat(user("Intro?"), {**pinned, "ctxbudget": "pin"}, *small_talk(20), user("Hi")), max_input_tokens=250
    ).request["messages"]
    assert pinned in messages and [m["role"] for m in messages[1:3]] == ["user", "assistant"]


def test_json_mode_keeps_its_word():
    request = chat(
        user("I like JSON a lot."),
        assistant("Fine."),
        *small_talk(20),
        user("Hi"),
        response_format={"type": "json_object"},
    )
    assert "json" in sent(request, max_input_tokens=80).lower()


def test_a_document_sent_just_before_the_question_is_not_history():
    request = chat(user(LONG_PAGE * 4), user("Is the tone right?"))
    assert fit(request).request == request


@pytest.mark.parametrize("tokens", [2, 3, 40])
def test_an_old_answer_with_no_room_for_a_sentence_becomes_a_gap(tokens):
    answer = "The boat leaves from the north pier at six. It is blue and has two decks."
    compressor = Compressor(Scorer("lexical"), lambda text: len(text.split()))
    assert shortening.extract(answer, tokens, Question("When?"), compressor) == (answer if tokens == 40 else "…")
