"""What the user said, sent or is working on, and the values that tools gave, outlive their turn."""

import json

import pytest
from builders import LONG_PAGE, LONG_PAGE_ZH, assistant, chat, fit, sent, small_talk, tool_round, user
from formats import as_anthropic, as_responses

from ctxbudget.compressors.question import Question
from ctxbudget.compressors.values import values_in

LEASE = "\n".join(f"{i}. The tenant shall see to duty number {i} before the quarter ends." for i in range(1, 151))
BOOKING = {
    "booking_id": "QZ7K2M",
    "legs": [{"sailing": "SK204", "date": "2031-03-09", "fare": 41.5}],
    "card": "card_88213",
}


@pytest.mark.parametrize(
    "statement",
    [
        "My father is deaf and can't manage stairs.",
        "The office closes at four on Fridays.",
        "孩子才两岁，下午得午睡。",
        "I'm coeliac, so where can one eat?",
    ],
)
@pytest.mark.parametrize("ceiling", [None, 900])
def test_a_statement_stays_word_for_word(statement, ceiling):
    request = chat(*small_talk(2), user(statement), assistant("Noted."), *small_talk(40), user("Plan Saturday."))
    assert statement in sent(request, max_input_tokens=ceiling)
    assert statement not in sent(request, max_input_tokens=ceiling, history={"summary_tokens": 0, "recall": False})


@pytest.mark.parametrize("bound", [30, 45, 60, 1500])
def test_a_correction_follows_what_it_corrects_and_outlasts_it(bound):
    said = ["We meet at the Harbour Inn.", "Sorry, make that the Old Mill."]
    talk = [m for words in said for m in (user(words), assistant("Noted."), *small_talk(12))]
    text = sent(chat(*talk, user("Where do we meet?")), history={"summary_tokens": bound, "recall": False})
    assert said[1] in text and (said[0] not in text or text.index(said[0]) < text.index(said[1]))


def test_unanswered_messages_go_whole_and_the_ceiling_warns():
    request = chat(*small_talk(3), user(LEASE), user("My landlord sent that last night."), user("Anything odd in it?"))
    assert user(LEASE) in fit(request, max_turns=1).request["messages"]
    fitted = fit(request, max_input_tokens=900)
    assert "not yet answered" in fitted.report.warnings[0] and "duty number 20 " in json.dumps(fitted.request)


@pytest.mark.parametrize("turns", [1, 7])
def test_a_document_under_discussion_stays_whole(turns):
    request = chat(
        user(f"Read this.\n{LEASE}"), assistant("Read."), *small_talk(turns, length=3), user("Are pets allowed?")
    )
    assert LEASE in sent(request)


@pytest.mark.parametrize(
    ("asked", "draft", "later"),
    [
        ("Draft a piece on the island.", LONG_PAGE, "Send me the article with a happier end."),
        ("帮我写篇游记", LONG_PAGE_ZH, "把那篇稿子的结尾改一下"),
    ],
)
@pytest.mark.parametrize("turns", [2, 13])
def test_a_draft_comes_back_whole(asked, draft, later, turns):
    assert draft in sent(chat(user(asked), assistant(draft), *small_talk(turns, length=3), user(later)))


@pytest.mark.parametrize(
    "words",
    [
        "Recap everything we covered.",
        "You are about to run out of context. Condense the conversation above into notes for your successor.",
        "What have we decided so far?",
        "Write handover notes from this chat.",
        "请回顾一下咱们今天讨论的要点",
        "将以上对话压缩成一段摘要",
    ],
)
def test_a_conversation_that_is_to_be_recapped_goes_whole(words):
    request = chat(*small_talk(25), user(words))
    assert fit(request).request == request
    fitted = fit(request, max_input_tokens=2500)
    assert "summarised" in fitted.report.warnings[0] and fitted.report.tokens_after > 2000


@pytest.mark.parametrize("words", ["Summarise the history of Rome.", "Review the best chat apps", "总结一下唐诗的特点"])
def test_other_summaries_are_no_recap(words):
    assert not Question(words).recaps


def test_the_providers_own_compaction_requests_go_whole():
    talk = chat(*small_talk(25), user("Hello"))
    responses = as_responses(talk)
    responses["input"].append({"type": "compaction_trigger"})
    for request in (responses, as_anthropic(talk) | {"compaction": {"type": "summarize"}}):
        assert fit(request).request == request


@pytest.mark.parametrize("ceiling", [None, 700])
def test_ids_dates_and_amounts_outlive_their_turn(ceiling):
    lookup = [user("Find my booking."), *tool_round(BOOKING, name="get_booking"), assistant("Found it.")]
    text = sent(chat(*lookup, *small_talk(15), user("Yes, cancel it.")), max_input_tokens=ceiling)
    assert all(value in text for value in ("booking_id=QZ7K2M", "SK204", "2031-03-09", "card_88213"))
    assert ceiling or "fare=41.5" in text


def test_values_are_read_from_any_exact_output():
    output = "Order #W2378156 placed on 2031-03-09 for $41.50; ticket id: 77, mail kim@a.example\n订单号：20310309881，金额：58"
    assert [value.text for value in values_in(output)] == [
        "#W2378156",
        "2031-03-09",
        "$41.50",
        "id=77",
        "kim@a.example",
        "订单号=20310309881",
        "金额=58",
    ]


def test_a_small_history_is_left_alone_unless_max_turns_or_the_ceiling_says_otherwise():
    request = chat(*small_talk(8), user("Who composed Rigoletto?"))
    assert fit(request, cache_aware=False).request == request
    assert fit(request, max_turns=3).request != request != fit(request, max_input_tokens=500).request


@pytest.mark.parametrize("question", ["Why is that?", "那第二点呢？", "Who composed Rigoletto?"])
def test_recall_adds_nothing_when_nothing_old_is_needed(question):
    assert "<recalled" not in sent(chat(*small_talk(30), user(question)))
