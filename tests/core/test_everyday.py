"""Plain requests in which it is easy to lose what matters."""

import pytest
from builders import (
    EVIDENCE,
    LONG_PAGE,
    PAGES,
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

from ctxbudget.compressors.question import Question

MAILS = [
    {
        "id": i,
        "from": f"p{i}@a.example",
        "subject": f"Invoice {i}",
        "snippet": f"Please find invoice {i} attached to this mail, with our thanks.",
    }
    for i in range(12)
]
KETTLES = [
    {
        "sku": f"K{i}",
        "name": f"Kettle {i}",
        "price": 40 - i,
        "in_stock": True,
        "description": "A steel kettle that boils a litre of water in three minutes.",
    }
    for i in range(12)
]
CODE = "```python\n" + "\n".join(f"def f{i}(x):\n    return x + {i}" for i in range(300)) + "\n```"


@pytest.mark.parametrize(
    "request_",
    [
        search(MAILS, "Who sent invoice 7?", name="search_emails"),
        search(KETTLES, "Which kettle is cheapest?", name="search_products"),
        search(LONG_PAGE * 3, "Is my grammar right?", name="get_draft"),
        chat(
            user(
                "Sort my bookmarks alphabetically:\n"
                + "\n".join(f"- [{p['title']}]({p['url']}): {p['content'][:200]}" for p in PAGES)
            )
        ),
        *(
            search(LONG_PAGE, question, name="fetch")
            for question in (
                "Give me a summary",
                "What is this article about? https://a.example/x",
                "这篇文章讲了什么？",
                "给这篇文章写个摘要",
            )
        ),
    ],
)
def test_records_and_text_that_is_the_object_of_the_task_stay_whole(request_):
    assert fit(request_).request == request_


@pytest.mark.parametrize(
    "question",
    ["什么是全文检索", "翻译软件哪个好", "Show me all-inclusive hotels", "How to translate a Word document?"],
)
def test_not_every_such_word_asks_for_the_whole_text(question):
    assert not Question(question).whole_text


@pytest.mark.parametrize(
    ("text", "later"),
    [
        (CODE, [user("Now add type hints.")]),
        (CODE, [user("one sec"), assistant("Sure."), user("Find the bug please")]),
        (LONG_PAGE * 2, [user("thanks"), assistant("You're welcome!"), user("Actually, make it shorter")]),
    ],
    ids=["code", "code after a pause", "prose"],
)
def test_the_text_in_hand_stays_whole(text, later):
    assert (
        assistant(text)
        in fit(chat(*small_talk(4), user("Write it."), assistant(text), *later), cache_aware=False).request["messages"]
    )


@pytest.mark.parametrize(
    "instruction",
    [
        "I want you to always answer in French.",
        "Give all prices in euros.",
        "Always follow these rules:\n- Prices in euros\n- No emojis",
        "Use metric units.",
        "Be concise.",
        "You must not mention rivals.",
        "Can you always answer in French?",
        "回答请控制在100字以内。",
        "我不吃辣。",
    ],
)
def test_more_forms_of_standing_instructions(instruction):
    assert instruction in sent(
        chat(
            user(f"Hi, I am planning a trip.\n{instruction}"),
            assistant("Fine."),
            *small_talk(30),
            user(QUESTION),
            *tool_round(PAGES),
        ),
        max_input_tokens=600,
    )


@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("At 18:45 [3].", "What is the URL of [3]?"),
        ("At 18:45 [3].", "来源链接给我一下"),
        ("The last boat leaves the pier at 18:45.", "Give me your source"),
    ],
)
def test_the_source_of_the_last_answer_comes_back_when_asked_for(answer, question):
    assert PAGES[2]["url"] in sent(
        chat(user(QUESTION), *tool_round(PAGES), assistant(answer), user(question)), cache_aware=False
    )


def test_an_afterthought_does_not_replace_the_question():
    assert EVIDENCE in sent(chat(user(QUESTION), user("thanks in advance"), *tool_round(PAGES)), max_input_tokens=300)


def test_sections_of_a_page_keep_their_own_titles():
    plans = [
        {
            "title": f"Plan {name}",
            "url": f"https://a.example/docs#{name}",
            "content": f"This plan costs {price} pounds a month, and can be ended at any time.",
        }
        for name, price in zip("ABC", (5, 9, 14), strict=True)
    ]
    assert "Plan B https://a.example/docs#B\nThis plan costs 9 " in sent(
        search([*plans, *PAGES], "What does Plan B cost?")
    )
