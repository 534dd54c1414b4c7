"""Providers' rules that only a server's reply can show."""

import json
from typing import get_args, get_type_hints

import anthropic
import openai
import pytest
from builders import LONG_PAGE, assistant, chat, fit, small_talk, user
from loopback import default_reply
from test_provider_rules import ASK, CLAUDE, text

import ctxbudget


def claude(server, **settings):
    return ctxbudget.wrap(anthropic.Anthropic(base_url=server.root, api_key="k"), ctxbudget.Budget(**settings))


def least(kind):
    """The value with only the required keys of an SDK's type."""
    origin, arguments = getattr(kind, "__origin__", None), get_args(kind)
    if hasattr(kind, "__required_keys__"):
        hints = get_type_hints(kind, include_extras=True)
        return {
            key: least(hint) for key, hint in hints.items() if "Required[" in str(hint)[:30].replace("NotRequired[", "")
        }
    if "Literal" in str(origin):
        return arguments[0]
    if origin is not None and getattr(origin, "__name__", "") in ("Iterable", "list", "Sequence", "SequenceNotStr"):
        return []
    if origin is dict:
        return {}
    return least(arguments[0]) if arguments else {str: "a", int: 1, float: 1.0, bool: True}.get(kind, {})


def test_no_item_or_block_that_the_sdks_allow_is_refused():
    items = [least(kind) for kind in get_args(openai.types.responses.ResponseInputItemParam)]
    blocks = [least(kind) for kind in get_args(anthropic.types.beta.BetaContentBlockParam)]
    assert len(items) > 20 and len(blocks) > 15
    for item in items:
        assert ctxbudget.fit({"model": "gpt-5.5", "input": [ASK, item]}).request["input"][0] == ASK
    for block in filter(None, blocks):
        request = {**CLAUDE, "messages": [ASK, assistant([text("Well."), block]), user([text("And then?"), block])]}
        assert ctxbudget.fit(request, api="anthropic").request["messages"][0] == ASK
    settings_alone = {"role": "system", "output_config": {"effort": "low"}}
    assert settings_alone in ctxbudget.fit({**CLAUDE, "messages": [ASK, settings_alone]}).request["messages"]


def test_a_continued_thread_loses_nothing_and_teaches_nothing(server):
    server.reply = lambda *call: (200, default_reply(*call)[1] | {"usage": {"input_tokens": 2500, "output_tokens": 1}})
    messages = [user([{"type": "tool_result", "tool_use_id": "elsewhere", "content": "x = 1; " * 300}])]
    reports, plain = [], anthropic.Anthropic(base_url=server.root, api_key="k")
    create = ctxbudget.wrap(plain, ctxbudget.Budget(on_error="raise"), on_report=reports.append).messages.create
    create(**CLAUDE, messages=messages, extra_body={"thread": {"type": "continue", "previous_message_id": "m"}})
    create(**CLAUDE, messages=[ASK])
    assert server.bodies[0]["messages"] == messages
    assert reports[1].tokens_before == ctxbudget.count({**CLAUDE, "messages": [ASK]})


def test_bound_thinking_is_learned_under_any_name(server):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    talk = [m if m["role"] == "user" else assistant([thinking, text(m["content"])]) for m in small_talk(14)]
    refusal = {
        "error": {"message": "Invalid `signature` in `thinking` block. It is bound to a different conversation."}
    }
    server.reply = lambda path, body: (400, refusal) if "signature" in json.dumps(body) else default_reply(path, body)
    create = claude(server, history={"relevant_only": False}).messages.create
    for _ in range(2):
        create(model="team-deployment", max_tokens=50, messages=[*talk, ASK])
    assert len(server.bodies) == 3


def test_a_retry_for_credit_repeats_what_was_sent(server):
    create, messages = claude(server, max_input_tokens=900).messages.create, [*small_talk(14), ASK]
    create(**CLAUDE, messages=messages)
    begun, credit = assistant("Market day"), {"fallback_credit_token": "t"}
    create(model="claude-opus-4-6", max_tokens=50, messages=[*messages, begun], extra_body=credit)
    assert server.bodies[1]["messages"] == [*server.bodies[0]["messages"], begun] != [*messages, begun]


def test_our_keys_are_taken_out_of_a_batch(server):
    params = {**CLAUDE, "messages": [{**ASK, "ctxbudget": "pin"}]}
    claude(server).messages.batches.create(requests=[{"custom_id": "a", "params": params}])
    assert b"ctxbudget" not in server.raw[0]


@pytest.mark.parametrize("model", ["doubao-seed-9", "ernie-5", "house-alias", "mistral-small-latest"])
def test_a_guessed_window_refuses_nothing(server, model):
    create = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k")).chat.completions.create
    for request in (chat(user(LONG_PAGE * 40)), chat(ASK, max_tokens=32_000)):
        create(**request | {"model": model})
        assert server.bodies[-1]["messages"] == request["messages"]


def test_a_reply_names_the_model_behind_an_alias(server):
    server.reply, reports = lambda *call: (200, default_reply(*call)[1] | {"model": "gpt-4.1-2025-04-14"}), []
    client = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), on_report=reports.append)
    for _ in range(2):
        client.chat.completions.create(model="prod", messages=[ASK])
    assert reports[0].billed_usd > 0 and reports[1].ceiling > 500_000


def test_bedrock_ids_have_a_window_and_a_price():
    report = fit({"model": "us.anthropic.claude-sonnet-4-6", "max_tokens": 50, "messages": [ASK]}).report
    assert report.ceiling > 800_000 and report.usd_before > 0


def test_an_sdk_without_the_hook_is_refused_at_once():
    class Changed(openai.OpenAI):
        request = None

    with pytest.raises(ctxbudget.BudgetError, match="where wrap hooks them"):
        ctxbudget.wrap(Changed(api_key="k"))
