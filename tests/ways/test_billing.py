"""What is settled is what the provider bills."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pytest
from builders import chat, user
from loopback import chunks, completion, default_reply, frame, message, message_events, response
from test_spend import spent

import ctxbudget
from ctxbudget.counting.prices import Tariff, Usage

HI = [user("Hi")]


def gpt(server, reports=None, **settings):
    plain = openai.OpenAI(base_url=server.url, api_key="k", max_retries=0)
    return ctxbudget.wrap(plain, ctxbudget.Budget(**settings), on_report=None if reports is None else reports.append)


def claude(server, reports=None, **settings):
    plain = anthropic.Anthropic(base_url=server.root, api_key="k")
    return ctxbudget.wrap(plain, ctxbudget.Budget(**settings), on_report=None if reports is None else reports.append)


def test_a_tier_or_a_speed_changes_the_price(server):
    reports = []
    for tier in ("default", "priority", "flex"):
        server.reply = lambda *_, tier=tier: (200, response() | {"service_tier": tier})
        gpt(server, reports).responses.create(model="gpt-5.5", input="Hi")
    for speed in ("standard", "fast"):
        server.reply = lambda *_, speed=speed: (200, message() | {"usage": message()["usage"] | {"speed": speed}})
        claude(server, reports).messages.create(model="claude-opus-5-5", max_tokens=5, messages=HI)
    usual, priority, flex, standard, fast = (report.billed_usd for report in reports)
    assert (priority / usual, flex / usual, fast / standard) == pytest.approx((2.5, 0.5, 2), rel=0.05)


def test_a_long_cache_write_costs_twice_a_short_one(server):
    reports = []
    for long in (0, 1000):
        details = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": long}}
        usage = {"input_tokens": 1000, "input_tokens_details": details}
        server.reply = lambda *_, usage=usage: (200, response() | {"usage": usage})
        gpt(server, reports).responses.create(model="gpt-6.2-sol", input="Hi")
    assert reports[1].billed_usd == pytest.approx(2 * reports[0].billed_usd)


def test_compaction_and_an_advisor_are_billed_beside_the_message(server):
    steps = [
        {"type": "compaction", "input_tokens": 9000, "output_tokens": 300},
        {"type": "advisor_message", "model": "claude-opus-5-5", "input_tokens": 500, "output_tokens": 50},
        {"type": "message", "input_tokens": 700, "output_tokens": 20},
    ]
    usage, reports = {"input_tokens": 700, "output_tokens": 20, "iterations": steps}, []
    server.reply = lambda *_: (200, message() | {"usage": usage})
    claude(server, reports).messages.create(model="claude-haiku-4-5", max_tokens=5, messages=HI)
    expected = Tariff("claude-haiku-4-5").usd(Usage(9700, 320)) + Tariff("claude-opus-5-5").usd(Usage(500, 50))
    assert (reports[0].billed.tokens, reports[0].billed_usd) == (10_570, pytest.approx(expected))


def test_a_models_price_is_that_of_its_server():
    def usd(server):
        return Tariff("openai/gpt-oss-120b", server=server).usd(Usage(10**6))

    assert usd("https://api.groq.com/openai/v1") > 2 * usd("")


def test_usage_in_moonshots_places(server):
    last = chunks()[1]
    last["choices"][0]["usage"] = {"prompt_tokens": 900, "completion_tokens": 4, "cached_tokens": 800}
    server.reply, reports = lambda *_: (200, [chunks()[0], last]), []
    list(gpt(server, reports).chat.completions.create(model="kimi-k2.5", messages=HI, stream=True))
    assert reports[0].billed == Usage(900, 4, 800)


def test_a_server_that_refuses_stream_options_is_asked_again_without(server):
    refusal = 422, {"detail": [{"loc": ["body", "stream_options"]}]}
    server.reply = lambda path, body: refusal if body.get("stream_options") else default_reply(path, body)
    assert len(list(gpt(server, []).chat.completions.create(**chat(*HI), stream=True, stream_options=None))) == 2


@pytest.mark.parametrize("fields", [{"n": "128"}, {"N": 128.0}, {"best_of": 128}, {"max_completion_tokens": "9999"}])
def test_no_spelling_gets_round_a_limit(server, fields):
    with pytest.raises(ctxbudget.SpendLimitReached):
        gpt(server, tokens_per_day=1000).chat.completions.create(**chat(*HI), max_tokens=50, extra_body=fields)


def test_legacy_completions_and_compaction_are_metered(server):
    server.reply = lambda *_: (200, completion(usage={"prompt_tokens": 900, "completion_tokens": 90}))
    client = gpt(server, tokens_per_day=1000)
    client.completions.create(model="gpt-4o", prompt="Hi", max_tokens=5)
    with pytest.raises(ctxbudget.SpendLimitReached):
        client.responses.compact(model="gpt-5", input="Hi")


def test_a_users_limit_outlasts_a_claude_code_session(server):
    def create(session):
        name = json.dumps({"device_id": "d", "account_uuid": "ann", "session_id": session})
        client.messages.create(model="claude-haiku-4-5", max_tokens=5, messages=HI, metadata={"user_id": name})

    server.reply = lambda *_: (200, message() | {"usage": {"input_tokens": 100, "output_tokens": 1}})
    client = claude(server, per_user={"tokens_per_day": 100})
    create("first")
    with pytest.raises(ctxbudget.SpendLimitReached):
        create("second")


def test_a_bedrock_stream_is_relayed_as_it_arrives_and_metered(server):
    has_text, was_waited_for, reports = threading.Event(), [], []

    def frames():
        yield from map(frame, message_events()[:3])
        was_waited_for.append(has_text.wait(30))
        yield from map(frame, message_events()[3:])

    server.reply = lambda *_: (200, frames(), "application/vnd.amazon.eventstream")
    plain = anthropic.AnthropicBedrock(api_key="k", aws_region="us-east-1", base_url=server.root)
    create = ctxbudget.wrap(plain, on_report=reports.append).messages.create
    for event in create(model="us.anthropic.claude-sonnet-4-6", max_tokens=5, messages=HI, stream=True):
        if event.type == "content_block_delta":
            has_text.set()
    assert was_waited_for == [True] and reports[0].billed.tokens == 12 and reports[0].billed_usd > 0


def test_audio_is_settled_at_its_own_price(server):
    reports, usage = [], {"prompt_tokens": 1000, "completion_tokens": 1000}
    for audio in (0, 1000):
        details = {f"{side}_tokens_details": {"audio_tokens": audio} for side in ("prompt", "completion")}
        server.reply = lambda *_, details=details: (200, completion(usage=usage | details))
        gpt(server, reports).chat.completions.create(model="gpt-audio", messages=HI)
    assert [report.billed_usd for report in reports] == pytest.approx([0.0125, 0.096])


@pytest.mark.parametrize(
    ("answer", "is_charged"), [(b"", False), (b"HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n{", True)]
)
def test_a_reply_that_breaks_off_is_charged_and_a_silent_hang_up_is_not(answer, is_charged):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as broken:
        threading.Thread(target=broken.handle_request, daemon=True).start()
        budget = ctxbudget.Budget(tokens_per_day=100_000)
        plain = openai.OpenAI(base_url=f"http://127.0.0.1:{broken.server_port}", api_key="k", max_retries=0)
        with pytest.raises(openai.APIConnectionError):
            ctxbudget.wrap(plain, budget).chat.completions.create(model="gpt-4o", messages=HI)
    assert bool(spent()) == is_charged
