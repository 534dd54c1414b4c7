"""Requests for tests, made from the project's own samples."""

import json
import re
from importlib.resources import files

import ctxbudget

SYSTEM = {"role": "system", "content": "Answer from the search results."}
QUESTION = "When does the last boat back from Skerrow leave?"
EVIDENCE = "In summer the last boat back from Skerrow leaves the pier at 18:45."


def sample(name):
    return json.loads((files("ctxbudget") / "samples" / f"{name}.json").read_text(encoding="utf-8"))


PAGES = [
    {key: page[key] for key in ("title", "url", "content")}
    for page in json.loads(sample("en")["messages"][-1]["content"])["results"]
    if "utm_" not in page["url"]
]
PAGES_ZH = json.loads(sample("zh")["messages"][-1]["content"])["data"]["doc_results"]
LONG_PAGE = "\n\n".join(page["content"] for page in PAGES)
LONG_PAGE_ZH = "".join(dict.fromkeys(page["summary"] for page in PAGES_ZH))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool_round(*results, name="web_search", arguments=None, prefix="call"):
    function = {"name": name, "arguments": json.dumps(arguments or {}, ensure_ascii=False)}
    calls = [{"id": f"{prefix}_{i}", "type": "function", "function": function} for i in range(len(results))]
    texts = [result if isinstance(result, str) else json.dumps(result, ensure_ascii=False) for result in results]
    answers = [
        {"role": "tool", "tool_call_id": call["id"], "content": text} for call, text in zip(calls, texts, strict=True)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *answers]


def chat(*messages, **fields):
    return {"model": "gpt-4o", "messages": [SYSTEM, *messages], **fields}


def search(reply=None, question=QUESTION, **call):
    return chat(user(question), *tool_round({"results": PAGES} if reply is None else reply, **call))


def small_talk(turns, length=1):
    """Turns on unrelated topics, each with a number of its own."""
    topics = [page for page in PAGES if "ferr" not in page["content"].lower() and "boat" not in page["content"]]
    return [
        message
        for i in range(turns)
        for page in [topics[i % len(topics)]]
        for message in (
            user(f"Tell me about {page['title']}, part {i}."),
            assistant(f"Note {i}. " + " ".join([page["content"]] * length)),
        )
    ]


def fit(request, **settings):
    return ctxbudget.fit(request, ctxbudget.Budget(**settings))


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


def sent(request, **settings):
    return "\n".join(map(text_of, fit(request, **settings).request["messages"]))


def assert_paired(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            assert message["content"] is not None
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls") or []]
    assert not waiting


def assert_only_cut(text, original):
    """Nothing was added but the marks of gaps."""
    rest = iter(re.findall(r"\w+|\S", original))
    assert all(word in rest for word in re.findall(r"\w+|[^\s…]", text))
