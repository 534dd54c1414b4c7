"""Gemini's own format, and Google's SDK through `wrap`."""

import asyncio
import gc
import json
import re

import pytest
from builders import EVIDENCE, PAGES, QUESTION, assistant, chat, fit, search, small_talk, tool_round, user
from formats import as_gemini
from google import genai
from loopback import default_reply, generated
from processes import until

import ctxbudget

MODEL = "gemini-2.5-flash"
TIGHT = ctxbudget.Budget(max_input_tokens=450)
SEARCH = {"model": MODEL, "contents": as_gemini(search())["contents"]}


def wrapped(server, budget=TIGHT, **options):
    return ctxbudget.wrap(genai.Client(api_key="k", http_options={"base_url": server.root}), budget, **options)


def parts(request, kind):
    return [part for item in request["contents"] for part in item["parts"] if kind in part]


@pytest.mark.parametrize("response", [{"results": PAGES}, {"result": json.dumps(PAGES)}, {"output": PAGES}])
@pytest.mark.parametrize("snake", [False, True])
def test_results_shrink_and_stay_an_object(response, snake):
    request = as_gemini(search())
    request["contents"][-1]["parts"][0]["functionResponse"]["response"] = response
    if snake:
        text = re.sub(r'"[a-z]+[A-Z]\w+":', lambda m: re.sub("[A-Z]", r"_\g<0>", m[0]).lower(), json.dumps(request))
        request = json.loads(text)
    sent = ctxbudget.fit(request, TIGHT).request
    (result,) = sent["contents"][-1]["parts"][0].values()
    assert isinstance(result["response"], dict) and EVIDENCE in json.dumps(result) and ctxbudget.count(sent) <= 450
    assert sent["contents"][:-1] == request["contents"][:-1] and ctxbudget.fit(sent, TIGHT).request == sent


@pytest.mark.parametrize("ceiling", [500, 900, 2000, None])
def test_calls_stay_paired_and_signed_at_any_ceiling(ceiling):
    earlier = [user("Any walks?"), *tool_round(PAGES[5:], PAGES[:2]), assistant("The circuit."), *small_talk(12)]
    loop = [item for i in range(4) for item in tool_round(PAGES[i:], {"id": i}, prefix=f"c{i}")]
    request = as_gemini(chat(*earlier, user(QUESTION), *loop))
    sent = fit(request, max_input_tokens=ceiling).request
    assert sent["contents"][0]["role"] == "user" and ctxbudget.count(sent) < ctxbudget.count(request) / 2
    for item, following in zip(sent["contents"], [*sent["contents"][1:], {"parts": []}], strict=True):
        made, answered = (
            parts({"contents": [item]}, "functionCall"),
            parts({"contents": [following]}, "functionResponse"),
        )
        assert len(made) == len(answered) and item["role"] != following.get("role")
    assert all(part in parts(request, "thoughtSignature") for part in parts(sent, "thoughtSignature"))
    assert EVIDENCE in json.dumps(sent)


def test_tools_media_and_the_short_forms_are_counted():
    bare = {"model": MODEL, "contents": {"parts": {"text": "Hi"}}}
    image = {"parts": [{"text": "Hi"}, {"fileData": {"mimeType": "image/png", "fileUri": "gs://a/b"}}]}
    tokens = ctxbudget.count(bare)
    assert ctxbudget.fit(bare).request == bare and tokens < 15
    assert ctxbudget.count(bare | {"tools": [ctxbudget.expand_tool("gemini")]}) > tokens + 100
    assert ctxbudget.count(bare | {"contents": [image]}) > tokens + 250
    with pytest.raises(ctxbudget.InvalidRequest, match=r"contents\[0\].role must be user or model"):
        ctxbudget.count(bare | {"contents": [{"role": "assistant", "parts": []}]})


def test_every_call_is_fitted_and_billed(server):
    reports = []
    client = wrapped(server, on_report=reports.append)
    gc.collect()  # the client that was wrapped must not be closed

    async def run():
        assert (await client.aio.models.generate_content(**SEARCH)).text == "18:45"
        assert [piece.text async for piece in await client.aio.models.generate_content_stream(**SEARCH)] == [
            "18",
            ":45",
        ]

    assert isinstance(client, genai.Client) and client.models.generate_content(**SEARCH).text == "18:45"
    assert [piece.text for piece in client.models.generate_content_stream(**SEARCH)] == ["18", ":45"]
    asyncio.run(run())
    assert all(ctxbudget.count(body) <= 450 and EVIDENCE in json.dumps(body) for body in server.bodies)
    assert [(r.model, r.billed.input_tokens, r.billed.output_tokens) for r in reports] == [(MODEL, 10, 2)] * 4
    assert all(report.billed_usd > 0 for report in reports) and not any("model" in body for body in server.bodies)


def test_a_chat_that_calls_a_function_keeps_its_own_history_whole(server):
    def web_search(query: str) -> dict:
        """Search the web."""
        return {"results": PAGES}

    call = generated({"functionCall": {"name": "web_search", "args": {"query": QUESTION}}, "thoughtSignature": "c2ln"})
    server.reply = lambda path, body: (200, call) if len(body["contents"]) == 1 else default_reply(path, body)
    talk = wrapped(server, ctxbudget.Budget(max_input_tokens=600)).chats.create(
        model=MODEL, config={"tools": [web_search]}
    )
    assert talk.send_message(QUESTION).text == "18:45"
    sent = json.dumps(server.bodies[-1])
    assert (
        EVIDENCE in sent
        and '"c2ln"' in sent
        and "42,000" not in sent
        and "42,000" in str([item.model_dump() for item in talk.get_history()])
    )


def test_limits_hold_and_a_stream_that_is_left_is_settled(server):
    reports = []
    client = wrapped(server, ctxbudget.Budget(tokens_per_day=700), on_report=reports.append)
    next(client.models.generate_content_stream(model=MODEL, contents="Hi"))
    gc.collect()
    until(lambda: reports)
    with pytest.raises(ctxbudget.SpendLimitReached):
        client.models.generate_content(
            model=MODEL, contents="Hi", config={"max_output_tokens": 400, "candidate_count": 2}
        )


@pytest.mark.parametrize("method", ["generate_content", "generate_content_stream"])
def test_an_overflow_is_retried_and_may_move_to_a_larger_model(server, method):
    words = "The input token count exceeds the maximum number of tokens allowed 600."
    refusal = 400, {"error": {"code": 400, "message": words, "status": "INVALID_ARGUMENT"}}
    server.reply = lambda path, body: (
        refusal if MODEL in path and ctxbudget.count(body) > 600 else default_reply(path, body)
    )
    generate = getattr(wrapped(server, ctxbudget.Budget(keep=1, larger_models=["gemini-2.5-pro"])).models, method)
    list(generate(**SEARCH))
    assert len(server.bodies) == 2 and EVIDENCE in json.dumps(server.bodies[1])
    list(generate(model=MODEL, contents="word " * 900))
    assert "/models/gemini-2.5-pro:" in server.paths[-1]


def test_one_call_can_be_left_alone_and_other_routes_pass(server):
    models = wrapped(server).models
    models.generate_content(**SEARCH, config={"http_options": {"extra_body": {"ctxbudget": False}}})
    models.count_tokens(**SEARCH)
    assert all(b"Dredging" in raw and b"ctxbudget" not in raw for raw in server.raw)


def test_a_generated_image_is_settled_at_its_own_price(server):
    reports, details = [], [{"modality": "IMAGE", "tokenCount": 1290}]
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 1290, "candidatesTokensDetails": details}
    server.reply = lambda *_: (200, generated({"text": ""}) | {"usageMetadata": usage})
    wrapped(server, on_report=reports.append).models.generate_content(model=f"{MODEL}-image", contents="A puffin")
    assert reports[0].billed_usd == pytest.approx(0.0387, abs=1e-4)


def test_a_control_in_the_clients_own_options_is_obeyed_and_not_sent(server):
    plain = genai.Client(api_key="k", http_options={"base_url": server.root, "extra_body": {"ctxbudget": False}})
    ctxbudget.wrap(plain).models.generate_content(**SEARCH)
    assert b"ctxbudget" not in server.raw[0] and b"42,000 tonnes" in server.raw[0]


def test_expand_takes_a_list_of_contents():
    assert EVIDENCE in ctxbudget.expand(SEARCH["contents"], {"url": PAGES[2]["url"]})
