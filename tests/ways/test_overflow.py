"""A server that says the context is too long, and one whose count differs from ours."""

import json

import anthropic
import openai
import pytest
from builders import EVIDENCE, chat, search, user
from formats import as_anthropic, as_responses
from loopback import completion, default_reply, response_events

import ctxbudget
from ctxbudget.calls.overflow import Overflow, read_overflow, server_words

LIMIT = 600
WORDINGS = [
    "This model's maximum context length is {L} tokens. However, your messages resulted in {N} tokens.",
    "This model's maximum context length is {L} tokens. However, you requested {T} tokens ({N} in the messages, 50 in the completion).",
    "Input tokens exceed the configured limit of {L} tokens. Your messages resulted in {N} tokens.",
    "Your input exceeds the context window of this model.",
    "prompt is too long: {N} tokens > {L} maximum",
    "input length and `max_tokens` exceed context limit: {N} + 50 > {L}",
    "The input token count ({N}) exceeds the maximum number of tokens allowed ({L}).",
    "The input token count exceeds the maximum number of tokens allowed {L}.",
    "Range of input length should be [1, {L}]",
    "Your request exceeded model token limit: {L} (requested: {T})",
    "This model's maximum context length is {L} tokens. However, you requested 50 output tokens and your prompt contains at least 551 input tokens",
    '"type":"exceed_context_size_error","n_prompt_tokens":{N},"n_ctx":{L}',
    "the input is longer than the context length",
    "This endpoint's maximum context length is {L} tokens. However, you requested about {T} tokens ({N} of text input, 50 in the output).",
]


ALL = ctxbudget.Budget(keep=1)  # so that the request is large enough to overflow


def limited(wording, wrap_error=lambda error: (400, {"error": error})):
    def reply(path, body):
        tokens = ctxbudget.count(body)
        error = {"message": wording.format(L=LIMIT, N=tokens, T=tokens + 50)}
        return wrap_error(error) if tokens + 50 * ("{T}" in wording) > LIMIT else default_reply(path, body)

    return reply


def client(server, **options):
    return ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k", max_retries=0), **{"budget": ALL} | options)


@pytest.mark.parametrize("wording", WORDINGS)
def test_the_limit_is_learned_and_later_calls_fit_at_once(server, wording):
    server.reply, reports = limited(wording), []
    create = client(server, on_report=reports.append).chat.completions.create
    create(**search(), max_tokens=50)
    first = len(server.bodies)
    assert first == 2 or "{L}" not in wording
    assert EVIDENCE in json.dumps(server.bodies[-1]) and "refitted" in reports[0].warnings[-1]
    create(**search(), max_tokens=50)
    assert len(server.bodies) == first + 1 and len(reports) == 2


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("The input (900 tokens) is longer than the model's context length (600 tokens).", Overflow(600, None, 900)),
        ("Input length (900 tokens) exceeds the maximum allowed length (600 tokens).", Overflow(None, 600, 900)),
        ("You passed 551 input tokens. However, the model's context length is only 600 tokens", Overflow(600)),
        ("The decoder prompt (length 900) is longer than the maximum model length of 600", Overflow(600, None, 900)),
        (
            {"message": "Prompt contains 900 tokens, too large for model with 600 maximum context length"},
            Overflow(600, None, 900),
        ),
        ({"error": {"code": "1261", "message": "Prompt exceeds max length"}}, Overflow()),
        ("Total tokens of image and text exceed max message tokens.", Overflow()),
        (
            {"error": "The number of tokens to keep from the initial prompt is greater than the context length."},
            Overflow(),
        ),
        ("This model's maximum prompt length is 600 but the request contains 900 tokens", Overflow(None, 600, 900)),
        ("invalid params, context window exceeds limit", Overflow()),
        ("prompt too long; exceeded max context length by 300 tokens", Overflow()),
        ("Too many tokens, please wait before trying again.", None),
        ("max_tokens is too large: 9000.", None),
        ("Request too large for the model on tokens per minute (TPM): Limit 600, Requested 900", None),
        ({"detail": [{"msg": "not allowed", "input": "maximum context length is 512"}]}, None),
    ],
)
def test_each_servers_wording_is_recognised(error, expected):
    assert read_overflow(400, server_words(json.dumps(error)), search()) == expected


@pytest.mark.parametrize("status", [400, 422])
def test_a_limit_is_never_learned_from_a_users_own_words(server, status):
    words, create = "This model's maximum context length is 300 tokens.", client(server).chat.completions.create
    server.reply = lambda *_: (status, {"error": {"message": f"Invalid value: {words!r}"}})
    with pytest.raises(openai.APIStatusError):
        create(**chat(user(words)))
    server.reply = default_reply
    create(**search())
    assert server.bodies[-1] == search()


def test_an_overflow_inside_a_stream_is_retried_before_any_output(server):
    server.reply = limited(WORDINGS[3], lambda error: (200, [response_events()[0], {"type": "error", "error": error}]))
    assert [e.type for e in client(server).responses.create(**as_responses(search()), stream=True)] == [
        e["type"] for e in response_events()
    ]
    server.reply = limited(WORDINGS[11], lambda error: (200, [{"error": error}]))
    assert len(list(client(server).chat.completions.create(**search(), stream=True))) == 2


def test_an_anthropic_client_learns_too(server):
    server.reply = limited(WORDINGS[4])
    ctxbudget.wrap(anthropic.Anthropic(base_url=server.root, api_key="k"), budget=ALL).messages.create(
        **as_anthropic(search())
    )
    assert len(server.bodies) == 2


def test_retries_are_bounded_and_other_errors_are_not_retried(server):
    server.reply = lambda *_: (400, {"error": {"message": WORDINGS[3]}})
    with pytest.raises(openai.BadRequestError):
        client(server).chat.completions.create(**search())
    assert len(server.bodies) <= 5
    server.bodies.clear()
    server.reply = lambda *_: (200, [{"error": {"message": "overloaded"}}])
    with pytest.raises(openai.APIError, match="overloaded"):
        list(client(server).chat.completions.create(**search(), stream=True))
    assert len(server.bodies) == 1


def test_a_question_that_the_learned_limit_cannot_hold_moves_to_a_larger_model(server):
    small = limited(WORDINGS[0])
    server.reply = lambda path, body: (small if body["model"] == "gpt-4o" else default_reply)(path, body)
    with pytest.raises(ctxbudget.CannotFit):
        client(server).chat.completions.create(**chat(user("word " * 1000)))
    client(server, budget=ctxbudget.Budget(larger_models=["gpt-4.1"])).chat.completions.create(
        **chat(user("word " * 1000))
    )
    assert server.bodies[-1]["model"] == "gpt-4.1"


def test_an_estimate_is_corrected_from_usage_and_then_holds_still(server):
    noise = iter([1.3, 1.31, 1.28, 1.32, 1.29])
    server.reply = lambda path, body: (
        200,
        completion(usage={"prompt_tokens": int(ctxbudget.count(body) * next(noise)), "completion_tokens": 1}),
    )
    reports = []
    create = client(
        server, budget=ctxbudget.Budget(max_input_tokens=800, keep=1), on_report=reports.append
    ).chat.completions.create
    for _ in range(5):
        create(**search() | {"model": "house-model"})
    assert reports[0].billed.input_tokens > 950 and all(report.billed.input_tokens <= 815 for report in reports[1:])
    assert server.raw[1] == server.raw[2] == server.raw[3] == server.raw[4]


def test_a_guess_that_did_not_help_is_not_learned(server):
    server.reply, create = lambda *_: (400, {"error": {"message": WORDINGS[3]}}), client(server).chat.completions.create
    with pytest.raises(openai.BadRequestError):
        create(**search())
    server.reply = default_reply
    create(**search())
    assert server.raw[-1] == server.raw[0]
