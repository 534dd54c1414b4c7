"""For the same provider replies, every way in sends the same request, charges the same, and learns the same limits."""

import contextlib
import gc
import json
import socket
import time
from types import SimpleNamespace

import openai
import pytest
from builders import EVIDENCE, PAGES, QUESTION, search, user
from loopback import Server, chunks, completion
from processes import until
from scripted import TOOL, Use, follow
from test_proxy import serving

import ctxbudget
from ctxbudget.spend.account import Account, store_of

SETTINGS = {"keep": 0.8, "tokens_per_day": 10**7}
ASKED = search()["messages"]
USAGE = {"prompt_tokens": 10_000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 8000}}
USAGE |= {"total_tokens": 10_100}


def through_sdk(client):
    def ask(model, messages, stream=False, **options):
        create = client.with_options(**{"max_retries": 0} | options).chat.completions.create
        reply = create(model=model, messages=messages, tools=[{"type": "function", "function": TOOL}], stream=stream)
        return (
            texts(reply, lambda chunk: chunk.choices[0].delta.content) if stream else reply.choices[0].message.content
        )

    return ask


def texts(stream, text_of):
    with contextlib.closing(stream):
        yield from filter(None, map(text_of, stream))


def through_langchain(url, budget):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from ctxbudget.integrations.langchain import BudgetMiddleware

    middleware = [BudgetMiddleware(budget)]

    def ask(model, messages, stream=False, **options):
        options = {"max_retries": 0, "use_responses_api": False} | options
        chat = ChatOpenAI(model=model, base_url=url, api_key="k", **options)
        agent = create_agent(chat, [{"type": "function", "function": TOOL}], middleware=middleware)
        if stream:
            return texts(agent.stream({"messages": messages}, stream_mode="messages"), lambda event: event[0].text)
        return agent.invoke({"messages": messages})["messages"][-1].text

    return ask


def through_litellm(url, budget):
    import litellm

    from ctxbudget.integrations.litellm import BudgetCallback

    litellm.callbacks = [BudgetCallback(budget)]

    def ask(model, messages, stream=False, **options):
        options = {"max_retries": 0, "api_base": url, "api_key": "k", "stream": stream} | options
        reply = litellm.completion(
            f"openai/{model}", messages, tools=[{"type": "function", "function": TOOL}], **options
        )
        return (
            texts(reply, lambda chunk: chunk.choices[0].delta.content) if stream else reply.choices[0].message.content
        )

    return ask


@contextlib.contextmanager
def way_in(name, upstream, folder):
    budget = ctxbudget.Budget(**SETTINGS, spend={"store": str(folder / "spend.db")})

    def spent(metric="tokens"):
        return store_of(budget).spent([Account(budget, None).counter(None, metric, "day")])[0]

    with contextlib.ExitStack() as stack:
        if name == "proxy":
            lines = [f"{key} = {value}" for key, value in SETTINGS.items()] + [f"spend.store = '{budget.spend.store}'"]
            proxy = stack.enter_context(serving(folder, upstream, "\n".join(["[deployments.default]", *lines])))
            ask = through_sdk(openai.OpenAI(base_url=proxy.url, api_key="k"))
        elif name == "wrap":
            ask = through_sdk(ctxbudget.wrap(openai.OpenAI(base_url=upstream.url, api_key="k"), budget))
        else:
            ask = {"langchain": through_langchain, "litellm": through_litellm}[name](upstream.url, budget)
        if name == "litellm":
            import litellm

            stack.callback(litellm.logging_callback_manager._reset_all_callbacks)
        yield SimpleNamespace(name=name, ask=ask, spent=spent, server=upstream, budget=budget)


@pytest.fixture(scope="module", params=["wrap", "proxy", "langchain", "litellm"])
def running_way(request, tmp_path_factory):
    with Server() as upstream, way_in(request.param, upstream, tmp_path_factory.mktemp("way")) as way:
        yield way


@pytest.fixture
def way(running_way):
    running_way.server.forget()
    account = Account(running_way.budget, None)
    store_of(running_way.budget).reset([account.counter(None, metric, "day") for metric in ("tokens", "usd")])
    return running_way


def is_charged(way, tokens, usd=None):
    until(lambda: way.spent() >= tokens)
    return way.spent() == tokens and (usd is None or way.spent("usd") / 1e9 == pytest.approx(usd))


def test_the_request_is_the_one_that_fit_gives(way):
    assert "18:45" in way.ask("gpt-4o", ASKED)
    tools = [{"type": "function", "function": TOOL}, ctxbudget.expand_tool()]
    expected, (body,) = ctxbudget.fit(search() | {"tools": tools}, way.budget).request, way.server.bodies
    assert [message.get("content") for message in body["messages"]] == [m["content"] for m in expected["messages"]]
    assert body["tools"] == tools and EVIDENCE in json.dumps(body) and "42,000" not in json.dumps(body)


@pytest.mark.parametrize(("tier", "times"), [("default", 1), ("priority", 2), ("flex", 0.5)])
def test_cache_hits_and_tiers_are_priced(way, tier, times):
    way.server.reply = lambda *_: (200, completion(usage=USAGE) | {"model": "gpt-5", "service_tier": tier})
    way.ask("gpt-5", ASKED)
    assert is_charged(way, 10_100, times * (2000 * 1.25 + 8000 * 0.125 + 100 * 10) / 1e6)


def test_hosted_searches_have_their_fee(way):
    usage = USAGE | {"server_tool_use": {"web_search_requests": 3}}
    way.server.reply = lambda *_: (200, completion(usage=usage) | {"model": "gpt-5"})
    way.ask("gpt-5", ASKED)
    assert is_charged(way, 10_100, 0.0045 + 3 * 0.01)


def test_a_stream_is_asked_for_its_usage_and_the_app_does_not_see_that(way):
    assert "".join(way.ask("gpt-4o", ASKED, stream=True)) == "18:45"
    assert is_charged(way, 12)


def test_a_stream_that_is_left_is_charged_its_input_and_the_output_so_far(way):
    def pieces():
        for number in range(150):
            delta = {"content": f"Boat {number:03} leaves at six. "}
            yield chunks()[0] | {"choices": [{"index": 0, "delta": delta}]}
            time.sleep(0.01 * (number > 50))

    way.server.reply = lambda *_: (200, pieces())
    stream = way.ask("gpt-4o", ASKED, stream=True)
    assert len([next(stream) for _ in range(50)]) == 50
    stream.close()
    gc.collect()
    until(way.spent)
    assert 50 * 6 <= way.spent() - ctxbudget.count(way.server.bodies[0]) <= 150 * 6


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_refusal_costs_nothing(way, status):
    way.server.reply = lambda *_: (status, {"error": {"message": "No."}})
    with pytest.raises(openai.APIError) as raised:
        way.ask("gpt-4o", ASKED)
    assert raised.value.status_code == status
    way.server.forget()
    way.ask("gpt-4o", ASKED)
    assert is_charged(way, 12)


def test_attempts_that_time_out_are_each_charged(way):
    way.server.reply = lambda *_: (time.sleep(1.5 * (len(way.server.bodies) < 3)), (200, completion()))[1]
    assert "18:45" in way.ask("gpt-4o", ASKED, timeout=0.7, max_retries=2)
    assert is_charged(way, 2 * ctxbudget.count(way.server.bodies[0]) + 12) and len(way.server.bodies) == 3


def test_a_limit_is_learned_from_an_overflow(way):
    def reply(_, body):
        words = "This model's maximum context length is 600 tokens."
        is_long = ctxbudget.count(body) > 600
        return (
            (400, {"error": {"message": words, "code": "context_length_exceeded"}}) if is_long else (200, completion())
        )

    way.server.reply = reply
    for _ in range(2):
        assert "18:45" in way.ask("gpt-4.1-mini", search(PAGES, "Write a briefing on Skerrow.")["messages"])
    assert [ctxbudget.count(body) > 600 for body in way.server.bodies] == [True, False, False] and is_charged(way, 24)


def test_a_cut_is_undone_and_both_requests_are_charged(way):
    follow(way.server, [Use("expand", {"about": "How much silt was dredged?"})], ["It was much."])
    assert way.ask("gpt-4o", ASKED) == "It was much."
    assert ["42,000 tonnes" in json.dumps(body) for body in way.server.bodies] == [False, True] and is_charged(way, 24)


def test_a_limit_that_is_reached_refuses_the_call(way):
    Account(way.budget, None).settle({"tokens": 10**7})
    with pytest.raises((ctxbudget.SpendLimitReached, openai.RateLimitError), match="tokens_per_day"):
        way.ask("gpt-4o", [user(QUESTION)])
    assert not way.server.bodies


@pytest.mark.parametrize("name", ["wrap", "proxy", "langchain", "litellm"])
def test_an_outage_costs_nothing(name, tmp_path):
    with socket.socket() as closed:  # our own port, bound and not listening
        closed.bind(("127.0.0.1", 0))
        with way_in(name, SimpleNamespace(url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1"), tmp_path) as way:
            with pytest.raises(openai.APIError):
                way.ask("gpt-4o", ASKED, max_retries=1)
            assert (way.spent(), way.spent("calls")) == (0, 0)


@pytest.mark.parametrize("name", ["langchain", "litellm"])
def test_a_fallback_is_fitted_and_priced_for_its_own_model_and_a_cached_reply_is_free(name, server, tmp_path):
    server.reply = lambda _, body: (503, {}) if body["model"] == "gpt-4o" else (200, completion(usage=USAGE))
    with way_in(name, server, tmp_path) as way, contextlib.ExitStack() as stack:
        if name == "litellm":
            import litellm

            litellm.cache = litellm.Cache()
            stack.callback(litellm.disable_cache)
            for _ in range(2):
                way.ask("gpt-4o", ASKED, fallbacks=["openai/gpt-5"], caching=True)
        else:
            from langchain.agents import create_agent
            from langchain_core.caches import InMemoryCache
            from langchain_openai import ChatOpenAI

            from ctxbudget.integrations.langchain import BudgetMiddleware

            options = {"base_url": server.url, "api_key": "k", "max_retries": 0, "use_responses_api": False}
            spare = ChatOpenAI(model="gpt-5", cache=InMemoryCache(), **options)
            model = ChatOpenAI(model="gpt-4o", **options).with_fallbacks([spare])
            agent = create_agent(model, middleware=[BudgetMiddleware(way.budget)])
            for _ in range(2):
                agent.invoke({"messages": ASKED})
        assert [body["model"] for body in server.bodies].count("gpt-5") == 1 and is_charged(way, 10_100, 0.0045)
        assert not any("42,000" in json.dumps(body) for body in server.bodies)
