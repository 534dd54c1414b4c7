"""A turn opens with what a person asked. Observations and "go on" are steps of the task."""

import json

import pytest
from builders import EVIDENCE, LONG_PAGE, PAGES, QUESTION, assistant, chat, fit, sent, text_of, user

from ctxbudget.compressors.reading.calls import queries_of
from ctxbudget.compressors.wording.steps import action_in

TASK = f"{QUESTION} Reply with the time alone."
PROTOCOLS = {
    "react": ("Thought: look it up.\nAction: search\nAction Input: {query}", "Observation: {reply}"),
    "numbered": ("Thought 2: look it up.\nAction 2: Search[{query}]", "Observation 2: {reply}"),
    "code": ('Thought: I will search.\n<code>\nprint(web_search(query="{query}"))\n</code>', "Logs:\n{reply}"),
    "tags": ('<tool_call>{{"name": "search", "arguments": {{"q": "{query}"}}}}</tool_call>', "{reply}"),
    "own tags": ("<web_search>\n<query>{query}</query>\n</web_search>", "[web_search for '{query}'] Result:\n{reply}"),
    "information": ("<think>Unknown.</think>\n<search>{query}</search>", "<information>{reply}</information>"),
    "json": ('{{"tool": "lookup", "input": "{query}"}}', "Here is what came back:\n{reply}"),
    "keyword": ("SEARCH: {query}", "RESULTS\n{reply}"),
    "chinese": ("思考：需要查一下。\n行动：搜索[{query}]", "工具返回：{reply}"),
    "label alone": ("Let me check {query}.", "Tool output:\n{reply}"),
}


def gauges(step):
    text = " ".join(f"Gauge {step}-{i} read {i} metres at dawn." for i in range(200))
    return [
        {"title": f"Tide {step}.{i}", "url": f"https://tides.example/{step}/{i}", "content": text + str(i)}
        for i in range(3)
    ]


def run(protocol, steps):
    action, observation = PROTOCOLS[protocol]
    replies = [PAGES if step == 1 else gauges(step) for step in range(steps)]
    return [
        message
        for step, reply in enumerate(replies)
        for query in ["last boat from Skerrow" if step == 1 else f"tide table {step}"]
        for message in (
            assistant(action.format(query=query)),
            user(observation.format(query=query, reply=json.dumps(reply))),
        )
    ]


@pytest.mark.parametrize("protocol", list(PROTOCOLS)[:-1])
def test_the_query_is_read_from_the_action(protocol):
    assert queries_of(action_in(PROTOCOLS[protocol][0].format(query="Ann's tide table"))) == ("Ann's tide table",)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("ceiling", [None, 2500])
def test_the_task_and_its_findings_stay_for_as_long_as_it_runs(protocol, ceiling):
    request = chat(user(TASK), *run(protocol, 14))
    settings = {"max_input_tokens": ceiling, "window": {"tokens": 3000}}  # no ranker can tell these gauges apart
    fitted = fit(request, **settings)
    messages = fitted.request["messages"]
    assert messages[1] == user(TASK) and EVIDENCE in "".join(map(text_of, messages))
    assert [m["role"] for m in messages[2:]] == ["assistant", "user"] * (len(messages) // 2 - 1)
    assert fitted.report.tokens_after < 0.4 * fitted.report.tokens_before
    assert fit(fitted.request, **settings).request == fitted.request


@pytest.mark.parametrize(
    "reply", ["exitcode: 0 (execution succeeded)\nCode output: {}", "<returncode>0</returncode>\n{}", "执行结果：{}"]
)
def test_the_output_of_code_is_a_step_and_stays_exact(reply):
    log = "\n".join(f"12:00:{i:02} INFO step {i} ok;" for i in range(40))
    steps = [m for i in range(15) for m in (assistant(f"```sh\nmake step{i}\n```"), user(reply.format(log)))]
    request = chat(user("Get the build to pass."), *steps)
    assert fit(request).request == request


def test_a_page_that_an_action_fetched_is_excerpted_between_the_apps_words():
    observation = f"Observation: {LONG_PAGE} {gauges(0)[0]['content']}\n\nRemember the format."
    text = text_of(
        fit(chat(user(TASK), assistant("Action: fetch(https://a.example/x)"), user(observation))).request["messages"][
            -1
        ]
    )
    assert text.startswith("Observation: ") and text.endswith("\n\nRemember the format.")
    assert EVIDENCE in text and len(text) < len(observation) / 2


@pytest.mark.parametrize("word", ["go on", "Please continue.", "OK, keep going!", "继续", "好的，请接着写"])
def test_going_on_opens_no_turn(word):
    parts = [m for i in range(14) for m in (assistant(f"Part {i}. {LONG_PAGE}"), user(word))]
    request = chat(user("Write a long guide to the island, in the second person."), *parts)
    assert fit(request).request == request
    messages = fit(request, max_input_tokens=600).request["messages"]
    assert (
        messages[1] == request["messages"][1] and messages[-1] == user(word) and "Part 13." in messages[-2]["content"]
    )


@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("Thought: done.\nFinal Answer: at noon.", "Now find the last boat back from Skerrow"),
        ("Minutes:\nAction: Kim books the hall.", QUESTION),
        ("At noon.", f"Search results:\n{json.dumps(PAGES[:2])}\n\nTell me about the last boat back from Skerrow"),
    ],
)
def test_a_persons_next_question_is_no_step(answer, question):
    assert "An old question" not in sent(
        chat(user("An old question"), assistant(answer), user(question)),
        max_turns=0,
        history={"summary_tokens": 0, "recall": False},
    )


def test_a_tool_that_must_not_be_compressed_is_spared_when_it_is_called_in_text():
    steps = run("code", 1)
    messages = [user(TASK), *steps]
    assert fit(chat(*messages), tools={"web_search": {"compress": "never"}}).request["messages"][-2:] == steps
    assert fit(chat(*messages)).request["messages"][-1] != steps[-1]
