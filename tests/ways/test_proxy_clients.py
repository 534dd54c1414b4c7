"""The proxy, with what real clients send and what operators do to its file."""

import gzip
import json
import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx2
import openai
import pytest
import zstandard
from builders import EVIDENCE, chat, search, user
from formats import as_anthropic, as_gemini
from google import genai
from loopback import Server, default_reply, message_events
from processes import until
from test_proxy import HELLO, post, serving

import ctxbudget
from ctxbudget.files import check_whole
from ctxbudget.proxy import config
from ctxbudget.proxy.lanes import Lanes
from ctxbudget.proxy.upstreams import upstream_at

TOML = """
[deployments.default]
max_input_tokens = 450
[deployments.open]
max_input_tokens = 3000
callers_may_adjust = true
[deployments.limited]
tokens_per_day = 500
callers_may_adjust = true
[deployments.recorded]
shadow = true
record = "{folder}/calls.jsonl"
[proxy]
upstream_key_env = "HELD_KEY"
max_body_mb = 1
[proxy.keys]
client-default = "default"
client-open = "open"
client-limited = "limited"
client-recorded = "recorded"
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with Server() as upstream, serving(folder, upstream, TOML.format(folder=folder)) as process:
        yield process, upstream
        assert "Traceback" not in (folder / "log").read_text()


@pytest.fixture
def upstream(pair):
    pair[1].forget()
    return pair[1]


@pytest.fixture
def proxy(pair, upstream):
    return pair[0]


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_packed_body_is_fitted_and_limited_once_it_is_unpacked(proxy, upstream, encoding, pack):
    def status(data):
        return post(proxy, data, **{"content-encoding": encoding}).status_code

    assert status(pack(json.dumps(search()).encode())) == status(pack(json.dumps(HELLO).encode())) == 200
    assert ctxbudget.count(upstream.bodies[0]) <= 450 and upstream.bodies[1] == HELLO
    assert "content-encoding" not in upstream.headers[0]
    assert (status(pack(b" " * 2**21)), status(b"not packed")) == (413, 400)


def test_an_azure_client_works(proxy, upstream):
    client = openai.AzureOpenAI(azure_endpoint=proxy.root, api_key="client-default", api_version="2024-10-21")
    client.chat.completions.create(**search())
    assert upstream.paths == ["/v1/chat/completions"] and ctxbudget.count(upstream.bodies[0]) <= 450


@pytest.mark.parametrize(
    ("url", "path", "expected"),
    [
        (
            "https://a.openai.azure.com",
            "/openai/deployments/d/chat/completions",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
        ("https://a.openai.azure.com/openai/v1", "/v1/responses", "/openai/v1/responses?api-version=1"),
        ("https://a.example/v1", "/openai/responses", "/v1/responses?"),
        ("https://a.example", "/v1beta/models/g:generateContent", "/v1beta/models/g:generateContent?api-version=1"),
        ("https://a.example/v1beta/openai/", "/v1/chat/completions", "/v1beta/openai/chat/completions?api-version=1"),
    ],
)
def test_where_a_path_leads(url, path, expected):
    assert "/" + upstream_at(url, None).address(path, ["api-version=1"]).split("/", 3)[3] == expected


def test_a_gemini_client_works(proxy, upstream):
    client, request = genai.Client(api_key="client-default", http_options={"base_url": proxy.root}), as_gemini(search())
    arguments = {"model": request["model"], "contents": request["contents"]}
    assert client.models.generate_content(**arguments).text == "18:45"
    assert [piece.text for piece in client.models.generate_content_stream(**arguments)] == ["18", ":45"]
    assert upstream.paths[1].endswith("/models/gemini-2.5-flash:streamGenerateContent?alt=sse")
    for body, headers in zip(upstream.bodies, upstream.headers, strict=True):
        assert "model" not in body and ctxbudget.count(body) <= 450 and EVIDENCE in json.dumps(body)
        assert headers["x-goog-api-key"] == "held-secret"
    path = "/v1beta/models/gemini-2.5-flash:generateContent"
    assert post(proxy, request, f"{path}?key=client-default", key="none").is_success and upstream.paths[-1] == path
    assert post(proxy, request, path, key="stranger").json()["error"]["status"] == "UNAUTHENTICATED"


def test_either_of_two_keys_will_do(proxy):
    assert post(proxy, HELLO, **{"x-api-key": "for-someone-else"}).status_code == 200


def test_what_cannot_fit_is_refused_in_words_that_clients_compact_on(proxy):
    error = post(proxy, as_anthropic(chat(user("word " * 900))), "/v1/messages").json()["error"]
    assert "prompt is too long: " in error["message"] and "> 450 maximum" in error["message"]


def test_a_format_that_we_do_not_read_names_its_compatible_route(proxy):
    assert "Ollama's own format" in post(proxy, HELLO, "/api/chat").text


def test_headers_and_pings_do_not_wait_for_output(proxy, upstream):
    has_ping, (first, *rest) = threading.Event(), message_events()
    upstream.reply = lambda *_: (
        200,
        (e for e in [first, {"type": "ping"}, *rest] if e not in rest or has_ping.wait(30)),
    )
    request, key = as_anthropic(HELLO) | {"stream": True}, {"x-api-key": "client-default"}
    with httpx2.stream("POST", f"{proxy.url}/messages", json=request, headers=key) as reply:
        for line in reply.iter_lines():
            if line == "event: ping":
                has_ping.set()
    assert has_ping.is_set()


@pytest.mark.parametrize("path", ["/v1/openai/chat/completions", "/api/v3/chat/completions", "/v1/completions"])
def test_a_completion_is_metered_under_any_prefix(proxy, upstream, path):
    assert post(proxy, HELLO | {"max_tokens": 900}, path, "client-limited").status_code == 429 and not upstream.raw


def test_a_repeated_key_is_sent_as_we_read_it(proxy, upstream):
    post(proxy, b'{"max_tokens": 9000, ' + json.dumps(HELLO).encode()[1:], key="client-limited")
    assert b"9000" not in upstream.raw[0]


def test_callers_may_opt_out_or_tighten_where_the_deployment_allows_it(proxy, upstream):
    def status(control, key="client-open", request=None):
        return post(proxy, (request or search()) | {"ctxbudget": control}, key=key).status_code

    assert status(False) == 200 and upstream.bodies[-1] == search()
    assert post(proxy, search(), key="client-open", **{"x-ctxbudget": "false"}).is_success
    assert upstream.bodies[-1] == search() and "x-ctxbudget" not in upstream.headers[-1]
    assert status({"max_input_tokens": 300}) == 200 and ctxbudget.count(upstream.bodies[-1]) <= 300
    assert status(False, "client-limited", search() | {"max_tokens": 5}) == 200
    assert ctxbudget.count(upstream.bodies[-1]) <= 450
    assert status(False, "client-limited", HELLO | {"max_tokens": 900}) == 429
    for looser in ({"max_input_tokens": 5000}, {"max_input_tokens": None}, {"keep": 1}, {"shadow": True}, True):
        assert status(looser) == 400


def test_a_deployment_records_requests_and_replies_without_secrets(proxy):
    for request in (search() | {"api_key": "body-secret"}, search() | {"stream": True}):
        post(proxy, request, key="client-recorded")
    path = proxy.folder / "calls.jsonl"
    until(lambda: path.read_text().count("\n") == 2)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["uncut"], line["reply"]["text"]) for line in lines] == [(True, '{"time": "18:45"}'), (True, "18:45")]
    assert "secret" not in path.read_text() and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_locked_store_holds_up_only_the_calls_that_need_it(proxy, upstream):
    db = sqlite3.connect(proxy.folder / "spend.sqlite3", isolation_level=None)
    with ThreadPoolExecutor(40) as pool:
        db.execute("BEGIN IMMEDIATE")
        waiting = [pool.submit(post, proxy, HELLO | {"max_tokens": 900}, key="client-limited") for _ in range(40)]
        assert httpx2.get(f"{proxy.root}/metrics").is_success and post(proxy, HELLO).is_success
        assert not any(call.done() for call in waiting)
        db.close()
    assert upstream.reply is default_reply and {call.result().status_code for call in waiting} == {429}


def test_a_fit_waits_only_for_others_of_its_size():
    lanes = Lanes()
    with lanes.turn(400_000), lanes.turn(50_000), lanes.turn(300), lanes.turn(300):
        assert lanes.turn(500_000).locked()


def changed(tmp_path, old, new):
    """As the proxy takes a change of its file."""
    (path := tmp_path / f"{uuid4()}.toml").write_text(new)
    loaded = config.load(path, "http://127.0.0.1:1", "127.0.0.1")
    check_whole(old, new, path)
    return loaded


KEYS, LIMITS = (
    '[proxy.keys]\nann = "default"\nbo = "free"\n',
    "[deployments.free]\nusd_per_day = 5\ntokens_per_day = 9\n",
)


@pytest.mark.parametrize("whole", [KEYS + LIMITS, LIMITS + KEYS, LIMITS])
def test_no_part_of_a_file_lifts_a_limit_or_the_need_for_a_key(tmp_path, whole):
    for end in range(len(whole) - 1):
        try:
            new = changed(tmp_path, whole, whole[:end])
        except ctxbudget.BudgetError:
            continue
        assert new.budgets["free"].tokens_per_day == 9 and bool(new.deployments) == ("keys" in whole)


@pytest.mark.parametrize(
    "last",
    [
        "results.mask_numbers = true\n",
        "search.mask_queries = true\n",
        'search.blocked_words = ["casino"]\n',
        '[deployments.free.ranking]\nblock_domains = [\n  "a.example",\n  "b.example",\n]\n',
        'models."gpt-*".results.mask_numbers = true\n',
    ],
)
def test_no_part_of_a_file_drops_masking_or_blocking(tmp_path, last):
    whole, path = LIMITS + last, tmp_path / "b.toml"
    for end in range(len(whole) - 1):
        with pytest.raises(ctxbudget.BudgetError, match=r"b\.toml"):  # as the proxy sees it, with another edit too
            check_whole(whole.replace("= 5", "= 6"), whole[:end], path)
        path.write_text(whole.replace("= 5", "= 6"))
        ctxbudget.Budget.from_file(path)
        path.write_text(whole[:end])
        with pytest.raises(ctxbudget.BudgetError, match=r"b\.toml"):  # as a program sees it that reads it for each call
            ctxbudget.Budget.from_file(path)


def test_masking_can_be_switched_off_and_a_harmless_last_line_removed(tmp_path):
    masked = LIMITS + "results.mask_numbers = true\n"
    for new in (masked.replace("true", "false"), LIMITS + "# end\n"):
        assert not changed(tmp_path, masked, new).budgets["free"].results.mask_numbers
    assert changed(tmp_path, masked + "keep = 0.9\n", masked).budgets["free"].keep == 0.95


def test_a_key_can_be_revoked_and_a_limit_lifted(tmp_path):
    assert len(changed(tmp_path, LIMITS + KEYS, LIMITS + KEYS.replace('bo = "free"\n', "")).deployments) == 1
    assert changed(tmp_path, LIMITS, LIMITS.replace("usd_per_day = 5\n", "")).budgets["free"].usd_per_day is None
    assert not changed(tmp_path, LIMITS + KEYS, LIMITS + "# end\n").deployments


def test_an_emptied_file_is_not_applied(proxy):
    whole = (path := proxy.folder / "b.toml").read_text()
    path.write_text("")
    until(lambda: "it has no settings" in (proxy.folder / "log").read_text())
    assert post(proxy, HELLO, key="stranger").status_code == 401
    path.write_text(whole)
