"""Each search keeps what it earned against its own query, until the report is written."""

import pytest
from builders import LONG_PAGE, PAGES, assistant, chat, fit, sent, text_of, tool_round, user

PORTS = [
    "Ardmore",
    "Balgowan",
    "Carrick",
    "Dunvegan",
    "Elgol",
    "Findhorn",
    "Gairloch",
    "Helmsdale",
    "Inverie",
    "Kilmory",
]
BRIEF = "Research the small harbours of the west coast, and report on each."


def finding(i):
    return f"The harbour dues at {PORTS[i]} came to {4100 + i} pounds last year."


def research():
    def pages(i):
        pages = [{**page, "url": f"{page['url']}/{i}"} for page in PAGES]
        pages[i % len(pages)]["content"] += f" {finding(i)}"
        return pages

    return [
        message
        for i, port in enumerate(PORTS)
        for message in tool_round(pages(i), arguments={"query": f"{port} harbour dues"}, prefix=f"r{i}")
    ]


@pytest.mark.parametrize(
    "then",
    [
        [],
        [assistant("I have enough."), user("Put it all together for the board.")],
        [assistant("Done searching."), user("可以动笔了")],
        [
            assistant("Which tone?"),
            user("Formal. Is a table possible?"),
            assistant("It is. Shall I start?"),
            user("yes"),
        ],
    ],
)
@pytest.mark.parametrize("ceiling", [None, 5000, 2400])
def test_the_request_that_writes_the_report_gets_every_finding(then, ceiling):
    text = sent(chat(user(BRIEF), *research(), *then), max_input_tokens=ceiling)
    assert BRIEF in text and all(finding(i) in text for i in range(len(PORTS)))


def test_the_excerpts_are_the_same_bytes_in_the_next_turn():
    loop = fit(chat(user(BRIEF), *research())).request["messages"]
    then = fit(chat(user(BRIEF), *research(), assistant("Ready."), user("Write it up."))).request["messages"]
    assert then[: len(loop)] == loop


def test_the_ceiling_takes_from_all_searches_evenly():
    report = fit(chat(user(BRIEF), *research()), max_input_tokens=3000, cache_aware=False).report
    sizes = [decision.tokens_after for decision in report.decisions if decision.action == "compressed"]
    assert len(sizes) == len(PORTS) and max(sizes[:-1]) < 1.5 * min(sizes)


def test_searches_of_several_turns_come_back_for_a_report_and_not_for_another_question():
    rounds = research()
    talk = [
        m for i in range(4) for m in (user(f"Dues at {PORTS[i]}?"), *rounds[2 * i : 2 * i + 2], assistant("Found."))
    ]
    assert all(finding(i) in sent(chat(*talk, user("Draft a memo from these findings."))) for i in range(4))
    assert fit(chat(*talk, user("Who composed Rigoletto?"))).report.tokens_after < 300


def test_a_page_is_read_for_the_query_that_found_it_and_repeats_nothing():
    fact = "Otters were counted at 212 holts along the north shore."
    hit = {
        "title": "Wildlife",
        "url": "https://wild.example/a",
        "content": "An otter survey took place in May this year.",
    }
    page = " ".join(
        [hit["content"], *(f"Walk {i} passes the old mill and the church." for i in range(300)), fact, LONG_PAGE]
    )
    messages = fit(
        chat(
            user(BRIEF),
            *tool_round([hit, *PAGES], arguments={"query": "otter survey holts counted"}),
            *tool_round(page, name="fetch", arguments={"url": hit["url"]}, prefix="page"),
        )
    ).request["messages"]
    assert fact in messages[-1]["content"] and "".join(map(text_of, messages)).count(hit["content"]) == 1


def test_a_repeated_search_is_sent_again_where_duplicates_are_to_stay():
    rounds = [m for i in range(2) for m in tool_round(PAGES, arguments={"query": "last boat"}, prefix=f"r{i}")]
    request = chat(user("When does the last boat back from Skerrow leave?"), *rounds)
    assert sent(request).count("18:45") == 1
    assert sent(request, results={"drop_duplicates": False}).count("18:45") >= 2


def test_pages_that_are_fetched_at_once_for_the_task_share_one_window():
    pages = [LONG_PAGE.replace(".", f" {i}.") for i in range(8)]
    report = fit(chat(user("When does the last boat leave?"), *tool_round(*pages, name="fetch"))).report
    assert report.tokens_after < 2200 < report.tokens_before / 3
