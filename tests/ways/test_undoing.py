"""A model calls `expand`, and the app gets one ordinary reply. The SDKs are real, and the model follows a script."""

import asyncio
import gc
import json
import threading
from itertools import product

import anthropic
import httpx2
import openai
import pytest
from builders import EVIDENCE, PAGES, QUESTION, assistant, chat, search, small_talk, tool_round, user
from loopback import Server, frame
from processes import until
from scripted import APIS, Think, Use, arguments_for, ask, ask_async, client_for, follow, heard, resource_of, written
from test_proxy import post, serving

import ctxbudget

LEAN = ctxbudget.Budget(keep=0.8)
SILT = "42,000 tonnes"
ASK, SEARCH = Use("expand", {"about": "How much silt was dredged?"}), Use("web_search", {})
NAMES = ("wrap", "async", "proxy")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    toml = "[deployments.default]\nkeep = 0.8\n"
    with Server() as upstream, serving(tmp_path_factory.mktemp("proxy"), upstream, toml) as process:
        yield process, upstream
        assert "Traceback" not in (process.folder / "log").read_text()


@pytest.fixture
def server(pair):
    pair[1].forget()
    return pair[1]


@pytest.fixture(params=product(APIS, NAMES, ("whole", "stream")), ids="-".join)
def call(request, pair, server):
    """Each format, through each way in, streamed or not."""
    api, way, mode = request.param

    def call(chat_request, has_tools=False):
        client = client_for(api, pair[0].root if way == "proxy" else server.root, way == "async")
        client = client if way == "proxy" else ctxbudget.wrap(client, LEAN)
        given = api, client, arguments_for(api, chat_request, has_tools), call.streams
        return asyncio.run(ask_async(*given)) if way == "async" else ask(*given)

    call.api, call.streams = api, mode == "stream"
    return call


def wrapped(server, api="chat", budget=LEAN, is_async=False, **options):
    return ctxbudget.wrap(client_for(api, server.root, is_async), budget, **options)


def texts(server):
    return [json.dumps(body, ensure_ascii=False) for body in server.bodies]


def refusing(status, words):
    return lambda *_: (status, {"error": {"message": words}})


def test_the_app_gets_one_reply_with_the_usage_of_both_requests(server, call):
    follow(server, ["Let me look.", ASK], ["It was much."])
    text, calls, tokens = heard(call.api, call(search()))
    assert text.replace("\n", "") == "Let me look." * call.streams + "It was much." and (calls, tokens) == ([], 24)
    first, second = texts(server)
    assert SILT not in first and SILT in second and second.count(EVIDENCE) == 1
    assert server.bodies[0]["tools"] == server.bodies[1]["tools"] and ("Let me look." in second) == call.streams


@pytest.mark.parametrize("parts", [[ASK, SEARCH], [SEARCH, ASK]], ids=["ours first", "ours last"])
def test_beside_a_call_of_the_apps_ours_is_dropped(server, call, parts):
    follow(server, parts)
    reply = call(search(), has_tools=True)
    assert heard(call.api, reply) == ("", ["web_search"], 12) and len(server.bodies) == 1
    assert "expand" not in str(reply)
    if call.api == "gemini":  # it refuses a history whose first call has no signature
        assert [part.thought_signature for piece in reply for part in piece.parts if part.function_call] != [None]


def test_a_model_that_keeps_asking_gets_the_uncut_request_fourth(server, call):
    follow(server, [ASK])
    assert heard(call.api, call(search())) == ("I cannot tell.", [], 48)
    assert len(server.bodies) == 4 and not server.bodies[-1].get("tools") and "expand" not in texts(server)[-1]
    assert all(page["content"][:60] in texts(server)[-1] for page in PAGES)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_text_is_streamed_live_in_every_request(pair, server, api, way):
    has_text, was_waited_for = threading.Event(), []

    def slowly(parts):
        def events(path, body):
            *early, last = [event for event in written(path, body, parts) if not isinstance(event, bytes)]
            yield from early
            was_waited_for.append(has_text.wait(10))
            has_text.clear()
            yield last

        return lambda path, body: (200, events(path, body))

    follow(server, slowly(["ZZ", ASK]), slowly(["QQ", "."]))
    client = client_for(api, pair[0].root) if way == "proxy" else wrapped(server, api)
    arguments, seen = arguments_for(api, search()), set()
    create = client.models.generate_content_stream if api == "gemini" else resource_of(api, client).create
    for event in create(**arguments, **({} if api == "gemini" else {"stream": True})):
        if new := {letter for letter in "ZQ" if f"{letter}'" in str(event) or f'{letter}"' in str(event)} - seen:
            seen |= new
            has_text.set()
    assert was_waited_for == [True, True]


def test_the_list_of_tools_and_the_start_of_the_request_never_change(server):
    follow(server, [SEARCH], [ASK], ["Done."])
    create = wrapped(server).chat.completions.create
    for request in (chat(user(QUESTION)), search()):
        create(**arguments_for("chat", request, has_tools=True))
    opening, first, second = server.bodies
    assert opening["tools"] == first["tools"] == second["tools"] and len(first["tools"]) == 2
    assert second["messages"][:-1] == first["messages"][:-1]
    assert second["messages"][-1]["content"].startswith(first["messages"][-1]["content"])


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}}},
        {"tools": arguments_for("chat", chat(), has_tools=True)["tools"], "tool_choice": "required"},
    ],
    ids=["several choices", "structured output", "a forced choice"],
)
def test_a_request_that_cannot_take_the_tool_is_cut_and_never_names_it(server, fields):
    wrapped(server).chat.completions.create(**search(), **fields)
    assert "expand" not in texts(server)[0] and SILT not in texts(server)[0]


def test_no_tool_is_added_when_it_is_switched_off_or_the_apps_or_does_not_pay(server):
    follow(server, [ASK])
    wrapped(server, budget=LEAN.replace(auto_expand=False)).chat.completions.create(**search())
    wrapped(server).chat.completions.create(**search(PAGES[2:3]))
    reply = wrapped(server).chat.completions.create(**search(), tools=[ctxbudget.expand_tool()])
    off, small, apps = server.bodies
    assert "expand" not in str(off) and small == search(PAGES[2:3]) and "tools" not in ctxbudget.fit(search()).request
    assert apps["tools"] == [ctxbudget.expand_tool()] and heard("chat", reply).calls == ["expand"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_server_that_refuses_tools_is_asked_once(server, streams):
    follow(server, refusing(400, "llama2 does not support tools"), ["18:45"])
    client = wrapped(server)
    assert [heard("chat", ask("chat", client, search(), streams)).text for _ in range(2)] == ["18:45"] * 2
    assert ["expand" in text for text in texts(server)] == [True, False, False]


def test_a_refusal_that_is_not_about_the_tool_teaches_nothing(server):
    follow(server, refusing(400, "bad temperature"), refusing(400, "bad temperature"), ["18:45"])
    create = wrapped(server).chat.completions.create
    with pytest.raises(openai.BadRequestError, match="temperature"):
        create(**search())
    create(**search())
    assert ["expand" in text for text in texts(server)] == [True, False, True]


def test_each_request_is_held_to_the_ceiling_and_reported(server):
    reports, wanted = [], [Use("expand", {"result": number}) for number in (2, 6, 9)]
    follow(server, *([use] for use in wanted), ["Done."])
    wrapped(server, budget=ctxbudget.Budget(max_input_tokens=700), on_report=reports.append).chat.completions.create(
        **search()
    )
    (report,), sizes = reports, [ctxbudget.count(body) for body in server.bodies]
    assert len(sizes) == 4 and max(sizes) <= 700 and SILT in texts(server)[1] and EVIDENCE in texts(server)[1]
    assert [report.tokens_after, *(one.tokens for one in report.expansions)] == sizes and report.billed.tokens == 48
    assert [one.asked for one in report.expansions] == [[{"result": n}] for n in "269"]
    assert [one.is_last_resort for one in report.expansions] == [False, False, True]
    assert sum(one.usd for one in report.expansions) == pytest.approx(report.billed_usd * 3 / 4)


def test_a_spend_limit_that_forbids_more_text_gets_an_answer_from_the_excerpts(server):
    request = search() | {"max_tokens": 5}
    wrapped(server).chat.completions.create(**request)
    limit = ctxbudget.count(server.bodies.pop()) + 30
    follow(server, [ASK], ["18:45"])
    reply = wrapped(server, budget=LEAN.replace(tokens_per_day=limit)).chat.completions.create(**request)
    assert heard("chat", reply).text == "18:45" and "expand" not in texts(server)[1]
    assert all(ctxbudget.count(body) <= limit for body in server.bodies)


def test_the_tool_is_never_what_a_spend_limit_refuses(server):
    request = arguments_for("chat", chat(user("Hi"), max_tokens=5), has_tools=True)
    wrapped(server, budget=ctxbudget.Budget(tokens_per_day=ctxbudget.count(request) + 10)).chat.completions.create(
        **request
    )
    assert server.bodies == [request]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_a_request_that_fails_after_text_has_gone_out_ends_the_stream_with_an_error(pair, server, api, way):
    reports = []
    follow(server, ["Let me look.", ASK], refusing(503, "overloaded"))
    client = client_for(api, pair[0].root) if way == "proxy" else wrapped(server, api, on_report=reports.append)
    with pytest.raises(Exception, match="overloaded"):
        ask(api, client, arguments_for(api, search()), streams=True)
    assert len(server.bodies) == 2 and [report.billed.tokens for report in reports] == [12] * (way == "wrap")


def test_a_stream_that_is_left_before_its_next_request_sends_none(server):
    reports = []
    follow(server, ["Let me look.", ASK], ["Done."])
    with wrapped(server, on_report=reports.append).chat.completions.create(**search(), stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
    gc.collect()
    until(lambda: reports)
    assert len(server.bodies) == len(reports) == 1


@pytest.mark.parametrize("streams", [False, True])
def test_a_call_that_is_cancelled_between_requests_is_charged_for_both_and_holds_nothing(server, streams):
    reports, has_come, may_go = [], threading.Event(), threading.Event()
    follow(server, [ASK], lambda path, body: (has_come.set(), may_go.wait(10), (200, written(path, body, ["x"])))[-1])
    client = wrapped(server, budget=LEAN.replace(tokens_per_day=10**6), is_async=True, on_report=reports.append)

    async def cancelled():
        task = asyncio.create_task(ask_async("chat", client, search(), streams))
        await asyncio.to_thread(has_come.wait, 10)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancelled())
    may_go.set()
    until(lambda: reports)
    assert len(server.bodies) == 2 and len(reports) == 1 and reports[0].expansions[0].usd > 0


def test_a_client_that_hangs_up_on_the_proxy_gets_no_further_request(pair, server):
    has_left = threading.Event()

    def events(path, body):
        *early, last, done = written(path, body, ["Let me look.", ASK])
        yield from early
        has_left.wait(10)
        yield from [last, done]

    follow(server, lambda path, body: (200, events(path, body)), ["18:45"])
    with httpx2.stream("POST", f"{pair[0].url}/chat/completions", json=search() | {"stream": True}) as stream:
        next(line for line in stream.iter_lines() if "Let" in line)
    post(pair[0], search(), "/fit")  # by then the proxy has seen the client go
    has_left.set()
    assert post(pair[0], chat(user("Hi"))).json()["choices"][0]["message"]["content"] == "18:45"
    assert [SILT in text for text in texts(server)] == [False, False]


@pytest.mark.parametrize(("streams", "signature"), [(False, "sig1"), (True, "sig0")])
def test_claudes_reply_holds_the_signed_thinking_of_one_request(server, streams, signature):
    follow(server, [Think("I need more."), ASK], [Think("Now I know."), SEARCH])
    reply = ask("anthropic", wrapped(server, "anthropic"), arguments_for("anthropic", search(), True), streams)
    thinking, use = reply.content
    assert (thinking.signature, use.name) == (signature, "web_search") and "sig0" not in texts(server)[1]


def test_geminis_signatures_in_the_history_go_unchanged_in_every_request(server):
    follow(server, [ASK], ["Done."])
    ask("gemini", wrapped(server, "gemini"), arguments := arguments_for("gemini", search(), True), streams=False)
    assert [body["contents"][1] for body in server.bodies] == [arguments["contents"][1]] * 2
    assert [len(body["contents"]) for body in server.bodies] == [3, 3]


@pytest.mark.parametrize("streams", [False, True])
def test_a_stored_response_that_holds_our_call_is_never_the_one_to_go_on_from(server, streams):
    follow(server, [SEARCH, ASK], [SEARCH])
    arguments = arguments_for("responses", search(), has_tools=True) | {"store": True}
    reply = ask("responses", wrapped(server, "responses"), arguments, streams)
    assert reply.id == "resp_1" and [item.call_id for item in reply.output] == ["c10"]


def test_raw_responses_and_bedrocks_frames(server):
    follow(server, [ASK], ["18:45"])
    raw = wrapped(server).chat.completions.with_raw_response.create(**search())
    assert heard("chat", raw.parse()) == ("18:45", [], 24) and "expand" not in raw.text

    def frames(parts):
        events = written("/messages", {"stream": True}, parts)
        return lambda *_: (200, map(frame, events), "application/vnd.amazon.eventstream")

    follow(server, frames(["Wait.", ASK]), frames(["18:45"]))
    client = ctxbudget.wrap(anthropic.AnthropicBedrock(api_key="k", aws_region="us-east-1", base_url=server.root), LEAN)
    assert heard("anthropic", ask("anthropic", client, arguments_for("anthropic", search()), True)) == (
        "Wait.\n\n18:45",
        [],
        24,
    )


def test_an_old_picture_comes_back(server):
    picture = {"type": "image_url", "image_url": {"url": "https://img.example/receipt.jpg"}}
    talk = [user([{"type": "text", "text": "Here is my receipt."}, picture]), assistant("Thanks."), *small_talk(14, 2)]
    follow(server, [Use("expand", {"turn": 1})], ["Done."])
    wrapped(server).chat.completions.create(**chat(*talk, user(QUESTION), *tool_round(PAGES)))
    assert "receipt.jpg" not in texts(server)[0] and server.bodies[1]["messages"][-1] == user([picture])


def test_the_proxy_expands_by_itself_and_counts_each_expansion(pair, server):
    def figure(name):
        lines = httpx2.get(f"{pair[0].root}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    text = post(pair[0], {"request": search(), "arguments": ASK.arguments}, "/expand").json()["text"]
    assert text == ctxbudget.expand(search(), ASK.arguments, LEAN) and SILT in text
    assert "takes request" in post(pair[0], search(), "/expand").text
    before = figure("ctxbudget_expansions_total"), figure("ctxbudget_expansion_usd_total")
    follow(server, [ASK], ["Done."])
    assert post(pair[0], search()).headers["x-ctxbudget-expansions"] == "1"
    until(
        lambda: figure("ctxbudget_expansions_total") > before[0] and figure("ctxbudget_expansion_usd_total") > before[1]
    )


def test_an_expansion_is_a_span_with_no_text(server, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    follow(server, [ASK], ["Done."])
    wrapped(server).chat.completions.create(**search())
    (span,) = [span for span in exporter.get_finished_spans() if span.name.startswith("expand")]
    assert span.attributes["ctxbudget.tokens_found"] > 0 and "silt" not in str(dict(span.attributes))
