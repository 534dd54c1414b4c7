"""Gemini's Interactions API, through Google's SDK."""

import asyncio
import json

import pytest
from builders import EVIDENCE, PAGES, QUESTION, small_talk
from google import genai
from test_proxy import serving

import ctxbudget

LEAN = ctxbudget.Budget(keep=0.8)
USAGE = {"total_input_tokens": 10, "total_output_tokens": 1, "total_thought_tokens": 1, "total_tokens": 12}
SEARCH = {"type": "function_call", "id": "c1", "name": "web_search", "arguments": {"query": QUESTION}}
ASK = {"type": "function_call", "id": "c2", "name": "expand", "arguments": {"about": "How much silt was dredged?"}}
FOUND = {"type": "function_result", "call_id": "c1", "name": "web_search", "result": json.dumps(PAGES)}


def said(text, kind="model_output"):
    return {"type": kind, "content": [{"type": "text", "text": text}]}


ASKED = {"model": "gemini-3.8-flash", "input": [said(QUESTION, "user_input"), SEARCH, FOUND]}


def follow(server, *replies):
    def reply(_, body):
        steps = replies[min(len(server.bodies), len(replies)) - 1]
        whole = {"id": f"i{len(server.bodies)}", "status": "completed", "usage": USAGE}
        if not body.get("stream"):
            return 200, whole | {"steps": steps}
        events = [{"event_type": "interaction.created", "interaction": {"id": whole["id"], "status": "in_progress"}}]
        for index, step in enumerate(steps):
            is_call = step["type"] == "function_call"
            start = step | {"arguments": {}} if is_call else {"type": step["type"]}
            delta = (
                {"type": "arguments_delta", "arguments": json.dumps(step["arguments"])}
                if is_call
                else step["content"][0]
            )
            events += [
                {"event_type": "step.start", "index": index, "step": start},
                {"event_type": "step.delta", "index": index, "delta": delta},
                {"event_type": "step.stop", "index": index},
            ]
        return 200, [*events, {"event_type": "interaction.completed", "interaction": whole}]

    server.reply = reply


def client_of(server, budget=LEAN, **options):
    return ctxbudget.wrap(genai.Client(api_key="k", http_options={"base_url": server.root}), budget, **options)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_is_fitted_and_billed_and_a_cut_is_undone(server, streams, is_async):
    follow(server, [ASK], [said("It was much.")])
    client = client_of(server, on_report=(reports := []).append)

    async def ask():
        reply = await client.aio.interactions.create(**ASKED, stream=streams)
        return [event async for event in reply] if streams else reply

    reply = asyncio.run(ask()) if is_async else client.interactions.create(**ASKED, stream=streams)
    if streams:
        *events, last = list(reply)
        assert [(e.event_type, getattr(e, "index", 0)) for e in events] == [
            (kind, 0) for kind in ("interaction.created", "step.start", "step.delta", "step.stop")
        ]
        text, reply = events[2].delta.text, last.interaction
    assert (text if streams else reply.output_text, reply.id, reply.usage.total_tokens) == ("It was much.", "i2", 24)
    assert [(EVIDENCE in raw.decode(), b"42,000" in raw) for raw in server.raw] == [(True, False), (True, True)]
    assert reports[0].billed.tokens == 24 and reports[0].billed_usd


def test_history_is_summarised_and_a_result_that_is_an_object_is_read():
    talk = [said(m["content"], "user_input" if m["role"] == "user" else "model_output") for m in small_talk(20, 2)]
    steps = [*talk, *ASKED["input"][:2], FOUND | {"result": {"results": PAGES}}]
    fitted = ctxbudget.fit(ASKED | {"input": steps, "system_instruction": "Be brief."}, LEAN)
    assert fitted.request["input"][0]["type"] == "user_input" and EVIDENCE in fitted.request["input"][-1]["result"]
    assert ctxbudget.count(fitted.request) == fitted.report.tokens_after < fitted.report.tokens_before / 2


def test_limits_refusals_and_held_history_work_as_elsewhere(server):
    server.reply = lambda *_: (404, {"error": {"code": "not_found", "message": "No such model."}})
    with pytest.raises(Exception, match="No such model"):
        client_of(server).interactions.create(**ASKED)
    with pytest.raises(ctxbudget.SpendLimitReached):
        client_of(server, ctxbudget.Budget(tokens_per_day=5)).interactions.create(**ASKED)
    server.forget()
    follow(server, [SEARCH], [said("18:45")])
    create = client_of(server).interactions.create
    first = create(model="gemini-3.8-flash", input=QUESTION)
    create(model="gemini-3.8-flash", input=[FOUND], previous_interaction_id=first.id)
    assert EVIDENCE in server.raw[1].decode() and b"42,000" not in server.raw[1]


def test_the_proxy_fits_them_and_keeps_each_keys_own_apart(server, tmp_path):
    follow(server, [said("18:45")])
    toml = "[deployments.default]\nkeep = 0.8\n[proxy.keys]\nann = 'default'\nbo = 'default'"
    with serving(tmp_path, server, toml) as proxy:
        ann, bo = (genai.Client(api_key=key, http_options={"base_url": proxy.root}) for key in ("ann", "bo"))
        first = ann.interactions.create(**ASKED)
        assert b"42,000" not in server.raw[0] and ann.interactions.get(first.id).output_text == "18:45"
        with pytest.raises(Exception, match="did not get through the proxy"):
            bo.interactions.create(model="gemini-3.8-flash", input="What did I ask?", previous_interaction_id=first.id)
