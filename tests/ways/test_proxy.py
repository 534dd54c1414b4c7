"""`ctxbudget serve` as a real process, between real SDKs and a provider on loopback."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat

import anthropic
import httpx2
import openai
import pytest
from builders import EVIDENCE, PAGES, QUESTION, chat, search, user
from conftest import ROOT
from formats import as_anthropic, as_responses
from loopback import Server, chunks, completion, default_reply, response_events
from processes import free_port, program, running, until
from test_cli import run
from test_overflow import WORDINGS, limited

import ctxbudget
from ctxbudget.spend.account import Account, store_of
from ctxbudget.spend.recovery import recover

KEYED = """
[deployments.default]
max_input_tokens = 450
[deployments.small]
max_input_tokens = 200
[deployments.spent]
tokens_per_day = 0
[deployments.crowded]
tokens_per_day = 40
[deployments.learner]
max_input_tokens = 5000
[proxy]
upstream_key_env = "HELD_KEY"
max_body_mb = 1
pass_through = ["POST /moderations"]
[proxy.keys]
client-default = "default"
client-small = "small"
client-spent = "spent"
client-crowded = "crowded"
client-learner = "learner"
"""
HELLO = chat(user("Hi"), max_tokens=5)


@contextmanager
def serving(folder, upstream, toml, *arguments):
    (folder / "b.toml").write_text(toml)
    port = free_port()
    command = [
        program("ctxbudget"),
        "serve",
        "--config",
        folder / "b.toml",
        "--upstream",
        upstream.url,
        "--port",
        port,
        *arguments,
    ]
    env = os.environ | {"HELD_KEY": "held-secret", "CTXBUDGET_HOME": str(folder)}
    with (
        (folder / "log").open("a") as log,
        running(command, port, "/healthz", env=env, stdout=log, stderr=log) as process,
    ):
        process.root, process.url, process.folder = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/v1", folder
        yield process


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with Server() as upstream, serving(tmp_path_factory.mktemp("proxy"), upstream, KEYED) as process:
        yield process, upstream
        log = (process.folder / "log").read_text()
        assert not any(secret in log for secret in ("held-secret", "client-", "Skerrow", "Traceback"))


@pytest.fixture
def upstream(pair):
    pair[1].forget()
    return pair[1]


@pytest.fixture
def proxy(pair, upstream):
    return pair[0]


def post(proxy, body, path="/v1/chat/completions", key="client-default", **headers):
    content = body if isinstance(body, bytes) else json.dumps(body)
    return httpx2.post(
        proxy.root + path, content=content, headers={"authorization": f"Bearer {key}", **headers}, timeout=30
    )


def test_the_python_sdks_work_through_it(proxy, upstream):
    gpt, claude = (
        openai.OpenAI(base_url=proxy.url, api_key="client-default"),
        anthropic.Anthropic(base_url=proxy.root, api_key="client-default"),
    )
    raw = gpt.chat.completions.with_raw_response.create(**search())
    assert [int(raw.headers[f"x-ctxbudget-tokens-{name}"]) for name in ("before", "after")] == [
        ctxbudget.count(search()),
        ctxbudget.count(upstream.bodies[0]),
    ]
    assert [chunk.choices[0].delta.content for chunk in gpt.chat.completions.create(**search(), stream=True)] == [
        "18",
        ":45",
    ]
    assert gpt.responses.create(**as_responses(search())).id == "r"
    assert len(list(gpt.responses.create(**as_responses(search()), stream=True))) == 3
    assert claude.messages.create(**as_anthropic(search())).id == "m"
    with claude.messages.stream(**as_anthropic(search())) as stream:
        assert stream.get_final_text() == "18:45"
    assert all(ctxbudget.count(body) <= 450 and EVIDENCE in json.dumps(body) for body in upstream.bodies)
    assert all("held-secret" in str(headers) and "client-" not in str(headers) for headers in upstream.headers)
    assert (
        'ctxbudget_tokens_total{deployment="default",kind="billed_input"}' in httpx2.get(f"{proxy.root}/metrics").text
    )


def test_the_node_sdk_works_through_it(proxy, upstream):
    script = """
    const client = new (require("openai"))({baseURL: process.argv[1], apiKey: "client-default"}), request = JSON.parse(process.argv[2]);
    (async () => {
      let text = (await client.chat.completions.create(request)).id;
      for await (const chunk of await client.chat.completions.create({...request, stream: true})) text += chunk.choices[0].delta.content;
      for await (const event of await client.responses.create({model: "gpt-4o", input: "Hi", stream: true})) text += ".";
      console.log(text);
    })();"""
    node = program("node")
    if not (ROOT / ".node").is_dir() and not os.environ.get("CI"):
        pytest.skip("needs the openai package, which tests/install-tools.sh installs")
    done = subprocess.run(
        [node, "-e", script, proxy.url, json.dumps(search())],
        cwd=ROOT / ".node",
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout == "c18:45...\n" and ctxbudget.count(upstream.bodies[1]) <= 450


def test_untouched_requests_other_routes_and_errors_pass_unchanged(proxy, upstream):
    odd = b'{ "model" : "gpt-4o",\n "messages":[{"role":"user","content":"\\u4f60"}], "temperature": 1.00 }'
    upstream.reply = lambda *_: (418, {"error": {"message": "teapot"}})
    for path in ("/v1/chat/completions", "/v1/moderations?a=%20b"):
        reply = post(proxy, odd, path)
        assert (reply.status_code, reply.text, reply.headers["retry-after-ms"]) == (
            418,
            '{"error": {"message": "teapot"}}',
            "1",
        )
        assert (upstream.raw[-1], upstream.paths[-1]) == (odd, path)


def test_the_key_chooses_the_deployment_and_nothing_else_can(proxy, upstream):
    for path in ("/v1/chat/completions", "/v1//chat/completions/", "/v1/Chat/%63ompletions"):
        post(proxy, search(), path, "client-small")
        assert ctxbudget.count(upstream.bodies.pop()) <= 200
    assert post(proxy, search(), key="stranger").status_code == 401
    assert post(proxy, search() | {"ctxbudget": False}).status_code == 400
    assert post(proxy, HELLO, "/v1/%2e%2e/admin").status_code == 404
    assert not upstream.bodies


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not valid JSON"),
        (b"[" * 50_000, 400, "not valid JSON"),
        (b" " * 2**21, 413, "1 MB"),
        (chat(user("word " * 900)), 400, "context_length_exceeded"),
    ],
    ids=["json", "deep", "large", "pinned"],
)
def test_bad_requests_are_refused_in_the_providers_shape(proxy, upstream, body, status, words):
    reply = post(proxy, body)
    assert reply.status_code == status and words in json.dumps(reply.json()["error"]) and not upstream.raw


def test_fit_calls_no_model(proxy, upstream):
    assert (
        post(proxy, search(), "/fit").json() == ctxbudget.fit(search(), ctxbudget.Budget(max_input_tokens=450)).request
    )
    assert post(proxy, search(), "/fit?report=1").json()["report"]["ceiling"] == 450 and not upstream.raw


def test_compress_calls_no_model_and_takes_its_budget_from_the_key(proxy, upstream):
    reply = post(proxy, {"question": QUESTION, "documents": PAGES}, "/compress", "client-small")
    expected = ctxbudget.compress(QUESTION, PAGES, ctxbudget.Budget(max_input_tokens=200))
    assert reply.json()["text"] == expected.text and not upstream.raw
    assert int(reply.headers["x-ctxbudget-tokens-after"]) == reply.json()["report"]["tokens_after"] <= 200
    (ferry,) = (document for document in reply.json()["documents"] if document["index"] == 2)
    assert EVIDENCE in [PAGES[2]["content"][start:end] for start, end in ferry["spans"]]


@pytest.mark.parametrize(
    ("body", "key", "status", "words"),
    [
        ({"question": QUESTION, "documents": PAGES}, "stranger", 401, "key"),
        ({"question": QUESTION, "documents": ["word " * 2**18]}, "client-default", 413, "1 MB"),
        ({"question": QUESTION, "documents": PAGES, "ctxbudget": {}}, "client-default", 400, "sets the budget"),
        ({"query": QUESTION, "documents": PAGES}, "client-default", 400, "unknown key 'query'"),
        ({"question": QUESTION}, "client-default", 400, "documents must be"),
        (b"{", "client-default", 400, "not valid JSON"),
    ],
    ids=["key", "large", "budget", "misspelt", "missing", "json"],
)
def test_compress_has_the_same_keys_and_limits(proxy, body, key, status, words):
    reply = post(proxy, body, "/compress", key)
    assert reply.status_code == status and words in reply.json()["error"]["message"]


def test_an_overflow_is_refitted(proxy, upstream):
    upstream.reply = limited(WORDINGS[0])
    assert post(proxy, search() | {"model": "gpt-4.1"}, key="client-learner").status_code == 200
    upstream.reply = limited(
        WORDINGS[3], lambda error: (200, [response_events()[0], {"type": "error", "error": error}])
    )
    assert "error" not in post(proxy, as_responses(search()) | {"stream": True}, "/v1/responses", "client-learner").text


def test_a_stream_is_relayed_as_it_arrives_and_a_hang_up_reaches_the_upstream(proxy, upstream):
    upstream.reply = lambda *_: (200, (time.sleep(0.02) or chunk for chunk in repeat(chunks()[0], 2000)))
    with openai.OpenAI(base_url=proxy.url, api_key="client-default").chat.completions.create(
        **HELLO, stream=True
    ) as stream:
        assert next(stream).choices[0].delta.content == "18"
    assert upstream.hung_up.wait(10)


def test_sdks_are_told_to_retry_only_when_calls_in_flight_are_in_the_way(proxy, upstream):
    spent = post(proxy, as_anthropic(HELLO), "/v1/messages", "client-spent")
    assert (spent.status_code, spent.headers["x-should-retry"], spent.json()["error"]["type"]) == (
        429,
        "false",
        "rate_limit_error",
    )
    assert 0 < int(spent.headers["retry-after"]) <= 86_400
    release = threading.Event()
    upstream.reply = lambda *call: (release.wait(20), default_reply(*call))[1]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, proxy, HELLO, key="client-crowded")
        until(lambda: upstream.raw)
        crowded = post(proxy, HELLO, key="client-crowded")
        release.set()
    assert (
        first.result().status_code,
        crowded.status_code,
        crowded.headers["x-should-retry"],
        crowded.headers["retry-after"],
    ) == (200, 429, "true", "1")


def test_it_reloads_its_file_passes_on_credentials_and_shuts_down_gracefully(server, tmp_path):
    with serving(tmp_path, server, "[deployments.default]\nmax_input_tokens = 450", "--workers", 2) as proxy:

        def ceilings():
            return {post(proxy, HELLO, "/fit?report=1").json()["report"]["ceiling"] for _ in range(6)}

        def logged(words):
            return (tmp_path / "log").read_text().count(words)

        # Each worker follows the file by itself, and any one of them may get every request.
        until(lambda: logged("Application startup complete") == 2)
        (tmp_path / "b.toml").write_text("[deployments.default]\nmax_input_tokens = 300")
        until(lambda: 'outcome="applied"} 2' in httpx2.get(f"{proxy.root}/metrics").text)
        (tmp_path / "b.toml").write_text("[deployments.default]\nmax_input_token = 100")
        until(lambda: logged("did you mean 'max_input_tokens'") == 2)
        assert ceilings() == {300}
        is_stopping = threading.Event()
        server.reply = lambda *call: (is_stopping.wait(30), default_reply(*call))[1]
        with ThreadPoolExecutor() as pool:
            last = pool.submit(post, proxy, HELLO, key="my-own")
            until(lambda: server.raw)
            proxy.terminate()
            until(lambda: logged("Shutting down"))
            is_stopping.set()
        assert last.result().status_code == 200 and server.headers[0]["authorization"] == "Bearer my-own"


def test_it_will_not_offer_a_held_key_to_the_network_without_client_keys(server, tmp_path):
    (tmp_path / "b.toml").write_text('[proxy]\nupstream_key_env = "HELD_KEY"')
    refused = run("serve", "--config", tmp_path / "b.toml", "--upstream", server.url, "--host", "0.0.0.0", HELD_KEY="k")
    assert refused.returncode == 1 and "set proxy.keys" in refused.stderr


def test_two_racing_processes_hold_the_limit_and_a_kill_loses_nothing(server, tmp_path, store_url):
    request, limit = chat(user("word " * 80), max_tokens=20), 3000
    usage = {"prompt_tokens": ctxbudget.count(request), "completion_tokens": 12}
    server.reply = lambda *_: (time.sleep(0.05), (200, completion(usage=usage)))[1]
    toml = f"[deployments.default]\nranker = 'lexical'\ntokens_per_day = {limit}\nspend.store = '{store_url}'"
    budget = ctxbudget.Budget(spend={"store": store_url})
    with serving(tmp_path, server, toml) as one, serving(tmp_path, server, toml) as two, ThreadPoolExecutor(60) as pool:
        clients = [openai.OpenAI(base_url=proxy.url, api_key="k") for proxy in (one, two)]
        errors = [
            f.exception() for f in [pool.submit(clients[i % 2].chat.completions.create, **request) for i in range(60)]
        ]
        billed = len(server.bodies) * sum(usage.values())
        assert 0.75 * limit <= billed <= limit and all(isinstance(e, openai.RateLimitError | None) for e in errors)
        assert "ctxbudget_alerts_total{" in "".join(httpx2.get(f"{proxy.root}/metrics").text for proxy in (one, two))
        is_killed = threading.Event()
        server.reply, calls = lambda *_: (is_killed.wait(30), (500, {}))[1], len(server.raw)
        pool.submit(post, one, HELLO)
        until(lambda: len(server.raw) > calls)
        one.kill()
        one.wait()
        is_killed.set()
        for owners in tmp_path.glob("owners/*"):  # with Redis, they are in the proxy's own home
            store_of(budget).owners = owners
        recover(store_of(budget), every_s=0)
        (total,) = store_of(budget).spent([Account(budget, None).counter(None, "tokens", "day")])
        assert total == billed + ctxbudget.count(HELLO) + 5
