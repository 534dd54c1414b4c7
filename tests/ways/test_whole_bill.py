"""All that a provider bills is charged, and what a server does in silence is noticed."""

import base64
import hashlib
import io
import json
import time
import wave

import anthropic
import httpx2
import openai
import pytest
from builders import EVIDENCE, LONG_PAGE, PAGES, QUESTION, search, user
from formats import as_gemini
from google import genai
from loopback import completion, generated, message, response
from test_proxy import post, serving
from test_settling import budget_at, ledger

import ctxbudget
from ctxbudget.spend.account import Account


def wrapped(kind, server, budget=None, **options):
    reports, clients = (
        [],
        {
            "openai": lambda: openai.OpenAI(base_url=server.url, api_key="k"),
            "anthropic": lambda: anthropic.Anthropic(base_url=server.root, api_key="k"),
            "gemini": lambda: genai.Client(api_key="k", http_options={"base_url": server.root, **options}),
        },
    )
    return ctxbudget.wrap(clients[kind](), budget, on_report=reports.append), reports


def test_each_providers_searches_have_their_fee(server):
    def fee(kind, ask, plain, searched):
        client, reports = wrapped(kind, server)
        for reply in (plain, searched):
            server.reply = lambda *_, reply=reply: (200, reply)
            ask(client)
        return round(reports[1].billed_usd - reports[0].billed_usd, 6)

    used = message() | {"usage": message()["usage"] | {"server_tool_use": {"web_search_requests": 5}}}
    asked = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": [user("Hi")]}
    assert fee("anthropic", lambda c: c.messages.create(**asked), message(), used) == 0.05
    actions = [
        {"type": "web_search_call", "id": f"ws{i}", "action": {"type": t}}
        for i, t in enumerate(["search", "open_page"])
    ]
    used = response([*actions, {"type": "file_search_call", "id": "fs"}])
    assert fee("openai", lambda c: c.responses.create(model="gpt-5", input="Hi"), response(), used) == 0.0125
    used = generated({"text": "Yes"})
    used["candidates"][0]["groundingMetadata"] = {"webSearchQueries": ["a", "b"]}
    for model, usd in (("gemini-2.5-flash", 0.035), ("gemini-3.8-flash", 0.028)):
        ask = lambda c, model=model: c.models.generate_content(model=model, contents="Hi")  # noqa: E731
        assert fee("gemini", ask, generated({"text": "Yes"}), used) == usd


@pytest.mark.parametrize("way", ["wrap", "proxy"])
@pytest.mark.parametrize("streams", [False, True])
def test_a_background_response_is_charged_what_a_later_look_shows(server, store_url, tmp_path, way, streams):
    queued, budget = response() | {"status": "queued", "usage": None}, budget_at(store_url)
    done = response() | {"model": "gpt-5", "usage": {"input_tokens": 6000, "output_tokens": 4000}}
    looked = [{"type": "response.completed", "response": done}] if streams else done
    server.reply = lambda _, body: (200, queued if body else looked)

    def use(client):
        client.responses.create(model="gpt-5", input="Report.", background=True)
        assert 500 < ledger(budget) < 600
        for _ in range(2):
            assert list(client.responses.retrieve("r", stream=streams))
        assert (ledger(budget), ledger(budget, "usd"), ledger(budget, "calls")) == (10_000, 47_500_000, 1)

    if way == "wrap":
        return use(wrapped("openai", server, budget)[0])
    with serving(tmp_path, server, f"[deployments.default]\nranker = 'lexical'\nspend.store = '{store_url}'") as proxy:
        use(openai.OpenAI(base_url=proxy.url, api_key="k"))


def test_geminis_own_retries_after_a_timeout_are_charged(server, tmp_path):
    server.reply = lambda *_: (time.sleep(len(server.bodies) == 1), (200, generated({"text": "Yes"})))[1]
    budget, retries = budget_at(str(tmp_path / "s.db")), {"attempts": 2, "initial_delay": 0.01, "jitter": 0.01}
    client, reports = wrapped("gemini", server, budget, timeout=400, retry_options=retries)
    client.models.generate_content(model="gemini-2.5-flash", contents=LONG_PAGE)
    assert ledger(budget) == reports[0].tokens_after + 12


def test_the_hops_of_a_long_answer_repeat_the_request_and_are_not_refused(server, tmp_path):
    def reply(_, body):
        whole = generated({"text": "Yes"})
        if "continuationToken" not in body:
            whole["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "dG9r"}
        return 200, whole | {"usageMetadata": {"promptTokenCount": 900, "candidatesTokenCount": 4000}}

    server.reply = reply
    budget = ctxbudget.Budget(tokens_per_day=9500, max_input_tokens=700, spend={"store": str(tmp_path / "s.db")})
    client, asked = wrapped("gemini", server, budget)[0], {"contents": as_gemini(search())["contents"]}
    client.models.generate_content(model="gemini-4-argon", **asked, config={"max_output_tokens": 8000})
    first, second = server.bodies
    assert second == first | {"continuationToken": "dG9r"} and ledger(budget) == 9800
    with pytest.raises(ctxbudget.SpendLimitReached):  # a token admits one hop
        client.models.generate_content(model="gemini-4-argon", **asked, config={"continuation_token": b"tok"})


@pytest.mark.parametrize(
    ("usage", "times"), [({"trafficType": "ON_DEMAND_PRIORITY"}, 1.8), ({"serviceTier": "flex"}, 0.5)]
)
def test_geminis_tiers_are_priced(server, usage, times):
    client, reports = wrapped("gemini", server)
    for tier in ({}, usage):
        server.reply = lambda *_, tier=tier: (
            200,
            generated({"text": "Yes"}) | {"usageMetadata": {"promptTokenCount": 9000} | tier},
        )
        client.models.generate_content(model="gemini-3.8-flash", contents="Hi")
    assert reports[1].billed_usd == pytest.approx(times * reports[0].billed_usd)


def test_signatures_count_from_gemini_3_and_audio_counts_by_its_length():
    def count(model, *parts):
        return ctxbudget.count({"model": model, "contents": [{"role": "user", "parts": [{"text": "Hi"}, *parts]}]})

    signed = {"text": "", "thoughtSignature": "A" * 4000}
    assert [count(model, signed) - count(model) for model in ("gemini-2.5-flash", "gemini-3.8-flash")] == [0, 600]
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(b"\x80" * 8000 * 90)
    audio = {"inlineData": {"mimeType": "audio/wav", "data": base64.b64encode(sound.getvalue()).decode()}}
    assert count("gemini-2.5-flash", audio) - count("gemini-2.5-flash") == 90 * 32


@pytest.mark.parametrize("window", [2048, 2500])
def test_a_server_that_cuts_a_prompt_in_silence_is_noticed(server, window):
    server.reply = lambda _, body: (200, completion(usage={"prompt_tokens": min(window, ctxbudget.count(body))}))
    client, reports = wrapped("openai", server, ctxbudget.Budget(keep=1, results={"drop_duplicates": False}))
    for copies in (4, 5, 4):
        pages = [page | {"url": f"{page['url']}/{copy}"} for copy in range(copies) for page in PAGES]
        client.chat.completions.create(**search(pages) | {"model": "llama3.1:8b"})
    # A figure that is no power of two shows only when it comes twice.
    fits = [False] * (1 if window == 2048 else 2) + [True] * (3 if window == 2048 else 2)
    assert [ctxbudget.count(body) <= window for body in server.bodies] == fits
    assert any("gave no error" in warning for warning in reports[window != 2048].warnings)


@pytest.mark.parametrize("ceiling", [None, 2500])
def test_thinking_stays_while_its_signature_is_valid(server, ceiling):
    def sign(messages):
        return hashlib.sha256(json.dumps(messages).encode()).hexdigest()

    def thoughts(messages):
        blocks = (
            (i, block) for i, m in enumerate(messages) if isinstance(m["content"], list) for block in m["content"]
        )
        return [block["signature"] == sign(messages[:i]) for i, block in blocks if block["type"] == "thinking"]

    def reply(_, body):
        use = {"type": "tool_use", "id": f"t{len(server.bodies)}", "name": "web_search", "input": {"query": QUESTION}}
        thought = {"type": "thinking", "thinking": "Search.", "signature": sign(body["messages"])}
        return 200, message() | {"content": [thought, use]}

    server.reply, talk = reply, [user(QUESTION)]
    client, reports = wrapped("anthropic", server, ctxbudget.Budget(max_input_tokens=ceiling))
    tools = [{"name": "web_search", "input_schema": {"type": "object"}}]
    for step in range(7):
        said = client.messages.create(model="claude-opus-5-5", max_tokens=99, messages=talk, tools=tools).to_dict()
        pages = [page | {"url": f"{page['url']}/{step}"} for page in PAGES]
        result = {"type": "tool_result", "tool_use_id": said["content"][1]["id"], "content": json.dumps(pages)}
        talk += [{"role": "assistant", "content": said["content"]}, user([result])]
    kept = [thoughts(body["messages"]) for body in server.bodies]
    assert all(map(all, kept)) and ([*map(len, kept)] == [*range(7)]) == (ceiling is None) and sum(map(len, kept)) > 2
    assert any("thinking" in warning for warning in reports[-1].warnings) == (ceiling is not None)


def test_results_are_ranked_against_the_question_that_the_server_holds(server):
    call = {"type": "function_call", "call_id": "c1", "name": "web_search", "arguments": "{}"}
    server.reply = lambda *_: (200, response([call]) | {"id": f"r{len(server.bodies)}"})
    create = wrapped("openai", server, ctxbudget.Budget(keep=0.8))[0].responses.create
    found = [{"type": "function_call_output", "call_id": "c1", "output": json.dumps(PAGES)}]
    create(model="gpt-4o", input=QUESTION)
    for previous in ("r1", "r2", "another's"):
        create(model="gpt-4o", input=found, previous_response_id=previous)
    assert [(EVIDENCE in raw.decode(), b"42,000" in raw) for raw in server.raw[1:]] == [(True, False)] * 2 + [
        (True, True)
    ]


def test_near_a_limit_keep_falls_in_steps_and_that_is_shown_everywhere(server, tmp_path):
    budget = budget_at(str(tmp_path / "spend.sqlite3"))
    toml, keeps = "[deployments.default]\ntokens_per_day = 100_000\nspend.least_keep = 0.85", []
    with serving(tmp_path, server, toml) as proxy:
        for more in (90_000, 5_500, 2_600):
            Account(budget, None).settle({"tokens": more})
            keeps.append(post(proxy, search() | {"max_tokens": 5}).headers.get("x-ctxbudget-degraded-to"))
        assert 'ctxbudget_degraded_total{deployment="default"} 2.0' in httpx2.get(f"{proxy.root}/metrics").text
    sizes = [ctxbudget.count(body) for body in server.bodies]
    assert keeps == [None, "0.9", "0.85"] and sizes == sorted(sizes, reverse=True) and ledger(budget, "degraded") == 2
    assert all(EVIDENCE in raw.decode() for raw in server.raw)


def test_an_empty_config_file_is_refused_unless_it_says_that_it_ends(tmp_path):
    (path := tmp_path / "b.toml").write_text("\n# limits\n")
    with pytest.raises(ctxbudget.BudgetError, match=r"b\.toml: it has no settings"):
        ctxbudget.Budget.from_file(path)
    path.write_text("# end\n")
    assert ctxbudget.Budget.from_file(path) == ctxbudget.Budget()
