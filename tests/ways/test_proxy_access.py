"""Client keys share one upstream account. None spends it unmetered, or reads what another has stored."""

import json

import anthropic
import httpx2
import openai
import pytest
from builders import user
from formats import as_anthropic, as_responses
from loopback import Server, default_reply, message
from processes import until
from test_proxy import HELLO, post, serving
from test_screening import SEARCH, assert_screened

import ctxbudget
from ctxbudget.proxy import config
from ctxbudget.spend.account import store_of

TOML = """
[deployments.default]
ranker = "lexical"
callers_may_adjust = true
results.mask_numbers = true
ranking.block_domains = ["spam.example"]
[deployments.spent]
tokens_per_day = 0
[proxy]
upstream_key_env = "HELD_KEY"
{routes}
[proxy.keys]
ann = "default"
bo = "default"
spent = "spent"
"""
NAMED = 'pass_through = ["POST /v1/embeddings", "GET /vector_stores/vs_shared", "/messages/batches"]'


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with (
        Server() as upstream,
        serving(tmp_path_factory.mktemp("proxy"), upstream, TOML.format(routes=NAMED)) as process,
    ):
        yield process, upstream


@pytest.fixture
def upstream(pair):
    pair[1].forget()
    return pair[1]


@pytest.fixture
def proxy(pair, upstream):
    return pair[0]


def status(proxy, route, key="spent", **headers):
    method, path = route.split()
    return httpx2.request(method, proxy.root + path, headers={"x-api-key": key, **headers}).status_code


@pytest.mark.parametrize(
    "route",
    [
        *("POST /v1/images/generations", "POST /v1/audio/speech", "POST /v1/batches", "POST /v1/fine_tuning/jobs"),
        *("GET /v1/files", "GET /v1/responses/r", "GET /v1/chat/completions", "GET /v1/conversations/c/items"),
        *("DELETE /v1/models/ft:gpt-4o:org", "GET /v1/embeddings", "GET /v1/vector_stores", "POST /v1/Images//edits/"),
        *("POST /v1beta/models/g:embedContent", "GET /v1beta/models/veo/operations/1", "GET /v1beta/interactions/i"),
        "POST /openai/deployments/d/images/generations",
    ],
)
def test_a_route_that_is_not_metered_or_kept_apart_is_refused(proxy, upstream, route):
    assert status(proxy, route) == 403 and not upstream.paths


@pytest.mark.parametrize(
    "route",
    [
        *(
            "GET /v1/models",
            "GET /v1/models/Qwen/Qwen3-8B",
            "GET /v1beta/models/gemini-2.5-flash",
            "GET /openai/models",
        ),
        *("POST /v1/messages/count_tokens", "POST /v1/responses/input_tokens", "POST /v1beta/models/g:countTokens"),
        *("POST /v1/embeddings", "POST /openai/deployments/d/embeddings", "GET /v1/messages/batches/b/results"),
    ],
)
def test_harmless_and_named_routes_are_passed_on(proxy, upstream, route):
    assert status(proxy, route, **{"x-http-method-override": "POST"}) == 200
    assert "x-http-method-override" not in upstream.headers[0]


@pytest.mark.parametrize(("routes", "expected"), [("", [403, 200]), ("true", [200, 200]), ("false", [404, 404])])
def test_the_setting_may_also_be_left_out_or_be_all_or_nothing(server, tmp_path, routes, expected):
    with serving(tmp_path, server, TOML.format(routes=routes and f"pass_through = {routes}")) as proxy:
        assert [status(proxy, route) for route in ("POST /v1/embeddings", "GET /v1/models")] == expected


def test_a_route_that_is_misspelt_is_named(tmp_path):
    (tmp_path / "b.toml").write_text('[proxy]\npass_through = ["embeddings"]')
    with pytest.raises(ctxbudget.BudgetError, match=r"b\.toml: proxy: pass_through: .*POST /embeddings"):
        config.load(tmp_path / "b.toml", "http://127.0.0.1:1", "127.0.0.1")


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_belongs_to_the_key_that_made_it(proxy, upstream, stream):
    stored, item = f"resp_{stream}", f"msg_{stream}"

    def reply(*call):
        text = json.dumps(default_reply(*call)[1]).replace('"r"', f'"{stored}"').replace("msg_1", item)
        return 200, json.loads(text)

    upstream.reply = reply
    ann, bo = (openai.OpenAI(base_url=proxy.url, api_key=key).responses for key in ("ann", "bo"))
    list(ann.create(model="gpt-4o", input="Summarise the payroll.", stream=stream))
    for use in (
        lambda responses: responses.retrieve(stored),
        lambda responses: responses.cancel(stored),
        lambda responses: responses.input_items.list(stored),
        lambda responses: responses.create(model="gpt-4o", input="Say it again.", previous_response_id=stored),
        lambda responses: responses.compact(model="gpt-4o", previous_response_id=stored),
        lambda responses: responses.input_tokens.count(model="gpt-4o", previous_response_id=stored),
        lambda responses: responses.create(
            model="gpt-4o", input=[{"type": "item_reference", "id": item}, user("Again.")]
        ),
    ):
        calls = len(upstream.paths)
        with pytest.raises(openai.PermissionDeniedError, match="pass_through"):
            use(bo)
        use(ann)
        assert len(upstream.paths) == calls + 1


def test_so_do_a_thread_and_a_container(proxy, upstream):
    upstream.reply = lambda *_: (200, message() | {"id": "msg_t", "container": {"id": "box"}})
    assert post(proxy, as_anthropic(HELLO) | {"thread": {"type": "create"}}, "/v1/messages", "ann").is_success
    for named in ({"thread": {"type": "continue", "previous_message_id": "msg_t"}}, {"container": "box"}):
        replies = [post(proxy, as_anthropic(HELLO) | named, "/v1/messages", key) for key in ("ann", "bo")]
        assert [reply.status_code for reply in replies] == [200, 403]


def test_a_request_may_name_only_the_stored_things_that_are_shared(proxy, upstream):
    def searching(store):
        return as_responses(HELLO) | {"tools": [{"type": "file_search", "vector_store_ids": [store]}]}

    file = {"model": "gpt-4o", "input": [user([{"type": "input_file", "file_id": "file-1"}])]}
    for body in (file, searching("vs_other"), as_responses(HELLO) | {"conversation": {"id": "c"}}):
        assert post(proxy, body, "/v1/responses", "ann").status_code == 403
    cached = {"contents": [{"parts": [{"text": "Hi"}]}], "cached_content": "cachedContents/1"}
    assert post(proxy, cached, "/v1beta/models/g:generateContent", "ann").status_code == 403 and not upstream.paths
    assert post(proxy, searching("vs_shared"), "/v1/responses", "ann").is_success


def test_an_id_in_a_tools_own_data_is_no_reference_and_grants_nothing(proxy, upstream):
    use = {"type": "tool_use", "id": "t", "name": "open", "input": {"file_id": "file-2"}}
    upstream.reply = lambda *_: (200, message() | {"content": [use]})
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Done."}
    messages = [user("Open it."), {"role": "assistant", "content": [use]}, user([result])]
    assert post(proxy, as_anthropic(HELLO) | {"messages": messages}, "/v1/messages", "ann").is_success
    assert status(proxy, "GET /v1/files/file-2/content", "ann") == 403


def test_what_is_passed_on_or_opts_out_is_screened(proxy, upstream):
    claude, request = anthropic.Anthropic(base_url=proxy.root, api_key="ann"), as_anthropic(SEARCH)
    claude.messages.count_tokens(model=request["model"], messages=request["messages"])
    claude.messages.batches.create(requests=[{"custom_id": "a", "params": request}])
    claude.messages.create(**request, extra_body={"ctxbudget": False})
    assert len(upstream.bodies) == 3
    for body in upstream.bodies:
        assert_screened(body)


def test_a_store_remembers_marks_until_they_expire(store_url):
    store = store_of(ctxbudget.Budget(spend={"store": store_url}))
    store.note(["a", "b"], 600)
    store.note(["c"], 1)
    assert store.noted(["b", "d", "a"]) == [True, False, True]
    until(lambda: store.noted(["a", "c"]) == [True, False])
