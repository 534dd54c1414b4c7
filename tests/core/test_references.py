"""Words such as "the third one" are resolved against the answer that listed them."""

import pytest
from builders import assistant, chat, sent, small_talk, tool_round, user

from ctxbudget.compressors.wording.references import resolve
from ctxbudget.search import wording

INNS = ["Anchor Inn", "Bothy House", "Creel Lodge", "Drovers Rest", "Eider Hotel"]
RESULTS = [
    {
        "title": f"{inn}: a review",
        "url": f"https://inns.example/{i}",
        "content": " ".join(f"Room {j} at {inn[:5]} looks on bay {j}." for j in range(70)),
    }
    for i, inn in enumerate(INNS)
]
LISTED = [INNS[3], INNS[0], INNS[2]]
ANSWERS = {
    "numbered": "Try these:\n" + "\n".join(f"{i}. **{inn}** is quiet.\n   - cheap" for i, inn in enumerate(LISTED, 1)),
    "bullets": "\n".join(f"- {inn}: quiet" for inn in LISTED),
    "headings": "\n\n".join(f"### {inn}\nQuiet." for inn in LISTED),
    "table": "| Inn | Price |\n|-|-|\n" + "\n".join(f"| {inn} | 90 |" for inn in LISTED),
    "in a line": "Three stand out: " + ", ".join(LISTED[:2]) + " and " + LISTED[2] + ".",
    "chinese": "\n".join(f"{n}、{inn}，很安静" for n, inn in zip("一二三", LISTED, strict=True)),
    "cited": "1. The one by the moor [4]\n2. The one in town [1]\n3. The one on the quay [3]",
}


def after(answer, *later):
    return sent(chat(user("Which inns are good?"), *tool_round(RESULTS), assistant(answer), *later))


def rooms(text):
    return [text.count(f"at {inn[:5]} looks") for inn in INNS]


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize(
    "question", ["What about the last one?", "Expand on #3", "Is the third inn any good?", "第3家怎么样"]
)
def test_the_page_comes_back_and_little_else(answer, question):
    found = rooms(after(ANSWERS[answer], user(question)))
    assert found[2] >= 60 and sum(found) == found[2]


@pytest.mark.parametrize(
    "question",
    [
        "3 please",
        "I like the look of that bottom entry.",
        "Let's go with three",
        "What's the story with the 3rd candidate?",
        "Unpack recommendation 3 for me",
        "How is the third guesthouse?",
        "③呢",
        "三号那个再说说",
        "最下面那间怎么样",
        "第三间有停车位吗",
    ],
)
def test_a_position_is_known_however_it_is_worded(question):
    found = rooms(after(ANSWERS["numbered"], user(question)))
    assert found[2] >= 40 and sum(found) == found[2]


def test_the_list_may_be_some_turns_back():
    later = [user("And the first one?"), assistant("1. Warm\n2. Dry\n3. Far"), user("第二个呢")]
    assert rooms(after(ANSWERS["numbered"], *later))[0] >= 60
    assert (
        rooms(after(ANSWERS["numbered"], *small_talk(3), user("Back to the second item in your first answer.")))[0]
        >= 60
    )


@pytest.mark.parametrize("question", ["Link for reference 4 of your first reply?", "你第一次回答里的来源[4]是哪个网页"])
def test_a_source_of_an_earlier_answer_comes_back(question):
    text = after(ANSWERS["cited"], *small_talk(14), user(question))
    assert RESULTS[3]["url"] in text and RESULTS[0]["url"] not in text


@pytest.mark.parametrize(
    "question",
    [
        "Who was the first president of Kenya?",
        "When is the last ferry?",
        "第一个登上月球的人是谁",
        "第二次世界大战何时结束",
        "What is a[2] in C?",
    ],
)
def test_not_every_ordinal_points_into_the_answer(question):
    assert not any(found.is_sure for found in resolve(question, [("Which inns are good?", ANSWERS["numbered"])]))


PHONES = [("四千左右的手机推荐几款", "可以看这三款：\n1. 青松12：小屏\n2. 白鹭 X20：影像好\n3. 远山7：轻薄")]


@pytest.mark.parametrize(
    ("question", "exchanges", "completed"),
    [
        ("第二个续航怎么样", PHONES, "白鹭 X20续航怎么样"),
        ("第一款和最后一款哪个轻", PHONES, "青松12和远山7哪个轻"),
        ("有没有便宜点的", PHONES, "手机有没有便宜点的"),
        ("Does the second one take dogs?", [("Which inns?", ANSWERS["table"])], "Does Anchor Inn take dogs?"),
        (
            "Where are they based?",
            [("Tell me about Marks and Spencer", "A shop.")],
            "Where are Marks and Spencer based?",
        ),
    ],
)
def test_the_searcher_completes_a_follow_up_in_the_same_way(question, exchanges, completed):
    assert wording.complete(question, exchanges) == completed


@pytest.mark.parametrize(
    ("question", "queries"),
    [
        ("Bang and Olufsen vs Bose", ["Bang and Olufsen", "Bose"]),
        ("Compare Sonos with Bang and Olufsen", ["Sonos", "Bang and Olufsen"]),
        ("Compare Bang and Olufsen and Sonos", []),
    ],
)
def test_a_name_with_and_in_it_is_not_split(question, queries):
    assert wording.split(question) == queries


def test_a_mark_may_cite_several_sources():
    text = after("Two are quiet [2, 4], and one is dear [1].", user("What else does source 4 say?"))
    assert RESULTS[3]["url"] in text and RESULTS[0]["url"] not in text
