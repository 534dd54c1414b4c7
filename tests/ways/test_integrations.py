"""LiteLLM, LangChain, LlamaIndex and OpenTelemetry, each with the real library."""

import asyncio
import copy
import importlib
import json
import pickle
import sys

import pytest
from builders import EVIDENCE, PAGES, QUESTION, search, small_talk
from formats import as_anthropic, as_responses
from loopback import completion, default_reply, message

import ctxbudget

TIGHT = ctxbudget.Budget(max_input_tokens=800, keep=0.8)


def assert_shrunk(body):
    assert EVIDENCE in json.dumps(body) and "42,000 tonnes" not in json.dumps(body)


@pytest.fixture
def litellm():
    import litellm

    yield litellm
    litellm.logging_callback_manager._reset_all_callbacks()


def with_callback(litellm, budget=TIGHT):
    from ctxbudget.integrations.litellm import BudgetCallback

    reports = []
    litellm.callbacks = [BudgetCallback(budget, on_report=reports.append)]
    return reports


@pytest.mark.parametrize(
    "model",
    [
        "openai/gpt-4o",
        "deepseek/deepseek-chat",
        "anthropic/claude-sonnet-4-5",
        "gemini/gemini-2.5-flash",
        "ollama_chat/llama3",
    ],
)
def test_litellm_fits_sync_and_async_calls_to_any_provider(litellm, server, model):
    if "ollama" in model:
        server.reply = lambda *_: (200, {"message": {"role": "assistant", "content": "18:45"}, "done": True})
    reports, messages = with_callback(litellm), search()["messages"]
    options = {"api_base": server.url if model.startswith(("openai", "deepseek")) else server.root, "api_key": "k"}
    litellm.completion(model, messages, **options)
    asyncio.run(litellm.acompletion(model=model, messages=messages, **options))
    sent = [body for body in server.bodies if "messages" in body or "contents" in body]
    assert len(sent) == len(reports) == 2 and messages == search()["messages"]
    for body in sent:
        assert_shrunk(body)


def test_litellm_fits_streams_routers_and_the_other_formats(litellm, server):
    with_callback(litellm)
    target = {"model": "openai/gpt-4o", "api_base": server.url, "api_key": "k"}
    router = litellm.Router([{"model_name": "team", "litellm_params": target}])
    list(router.completion(model="team", messages=search()["messages"], stream=True))
    litellm.responses(**as_responses(search()) | target)

    async def run():
        await litellm.aresponses(**as_responses(search()) | target)
        await litellm.anthropic.messages.acreate(**as_anthropic(search()), api_base=server.root, api_key="k")

    asyncio.run(run())
    assert len(server.bodies) == 4
    for body in server.bodies:
        assert_shrunk(body)


def test_litellm_fits_messages_given_by_position_and_obeys_the_control(litellm, server):
    reports, options = with_callback(litellm), {"api_base": server.url, "api_key": "k"}
    asyncio.run(litellm.acompletion("gpt-4o", search()["messages"], **options))
    assert_shrunk(server.bodies[0])
    litellm.completion(**search(), **options, extra_body={"ctxbudget": False})
    asyncio.run(litellm.acompletion(**search(), **options, extra_body={"ctxbudget": False}))
    assert all(b"42,000 tonnes" in raw and b"ctxbudget" not in raw for raw in server.raw[1:]) and len(reports) == 3


def test_litellm_counts_tools_and_falls_back_on_what_cannot_fit(litellm, server):
    with_callback(litellm)
    tools = [{"type": "function", "function": {"name": "f", "description": "word " * 900}}]
    with pytest.raises(litellm.ContextWindowExceededError, match="tools"):
        litellm.completion(**search(), tools=tools, api_base=server.url, api_key="k")
    assert not server.bodies


def test_litellms_proxy_finds_the_callback_by_its_name(litellm, server, tmp_path, monkeypatch):
    from litellm.proxy.types_utils.utils import get_instance_fn

    (tmp_path / "b.toml").write_text("[deployments.default]\nmax_input_tokens = 300")
    monkeypatch.setenv("CTXBUDGET_CONFIG", str(tmp_path / "b.toml"))
    litellm.callbacks = [get_instance_fn("ctxbudget.integrations.litellm.callback", str(tmp_path / "config.yaml"))]
    asyncio.run(litellm.acompletion(**search(), api_base=server.url, api_key="k"))
    assert ctxbudget.count(server.bodies[0]) <= 300


def test_litellm_bills_async_streams_of_each_format_and_keeps_pins_through_a_bridge(litellm, server):
    reports, options = with_callback(litellm), {"api_base": server.url, "api_key": "k", "stream": True}
    pinned = [*search()["messages"][:-1], search()["messages"][-1] | {"ctxbudget": "pin"}]

    async def run():
        streams = [
            await litellm.acompletion(**search(), **options),
            await litellm.aresponses(**as_responses(search()), **options),
            await litellm.anthropic.messages.acreate(**as_anthropic(search()), **options | {"api_base": server.root}),
        ]
        return [len([chunk async for chunk in stream]) for stream in streams]

    assert all(asyncio.run(run())) and [report.billed.tokens for report in reports] == [12] * 3
    reports = with_callback(litellm, ctxbudget.Budget(keep=0.8))
    litellm.completion("openai/responses/gpt-4o", pinned, api_base=server.url, api_key="k")
    assert b"42,000 tonnes" in server.raw[-1] and b"ctxbudget" not in server.raw[-1] and len(reports) == 1


def test_litellms_schemas_count_and_its_deployments_name_their_model(litellm, server):
    import pydantic

    reports = with_callback(litellm, ctxbudget.Budget())
    form = pydantic.create_model("Form", time=(str, pydantic.Field(description="word " * 200)))
    target = {"model": "openai/prod-eu", "api_base": server.url, "api_key": "k"}
    router = litellm.Router([{"model_name": "main", "litellm_params": target, "model_info": {"base_model": "gpt-4o"}}])
    router.completion(model="main", messages=search()["messages"], response_format=form)
    assert reports[0].model == "gpt-4o" and reports[0].parts["tools"].tokens_before > 200


def searching_agent(server, provider, budget=TIGHT, **options):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    from ctxbudget.integrations.langchain import BudgetMiddleware

    def web_search(query: str) -> str:
        """Search the web."""
        return json.dumps(PAGES)

    def reply(path, body):
        if "Ferry information" in json.dumps(body):
            return default_reply(path, body)
        use = {"type": "tool_use", "id": "t", "name": "web_search", "input": {"query": QUESTION}}
        blocks = [{"type": "thinking", "thinking": "Search.", "signature": "sig"}, use]
        call = {
            "id": "t",
            "type": "function",
            "function": {"name": "web_search", "arguments": json.dumps(use["input"])},
        }
        return 200, message() | {"content": blocks} if "/messages" in path else completion({"tool_calls": [call]})

    server.reply = reply
    model = {
        "openai": lambda: ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="k"),
        "anthropic": lambda: ChatAnthropic(model="claude-sonnet-4-5", base_url=server.root, api_key="k", max_tokens=50),
    }[provider]()
    return create_agent(
        model, [web_search], system_prompt="Be brief.", middleware=[BudgetMiddleware(budget, **options)]
    )


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_langchains_middleware_fits_any_model_and_leaves_the_state_whole(server, provider):
    reports, talk = [], [*small_talk(12), {"role": "user", "content": QUESTION}]
    agent = searching_agent(server, provider, ctxbudget.Budget(max_input_tokens=1300), on_report=reports.append)
    for state in (agent.invoke({"messages": talk}), asyncio.run(agent.ainvoke({"messages": talk}))):
        assert [each.content for each in state["messages"][:25]] == [each["content"] for each in talk]
        assert json.loads(state["messages"][-2].content) == PAGES
    for body in server.bodies[1::2]:
        assert EVIDENCE in json.dumps(body) and "Be brief." in json.dumps(body) and ctxbudget.count(body) <= 1300
        assert ('"signature": "sig"' in json.dumps(body)) == (provider == "anthropic")
    assert [report.billed.tokens for report in reports] == [12] * 4


def test_langchains_middleware_holds_limits_and_records(server, tmp_path):
    agent = searching_agent(server, "openai", ctxbudget.Budget(tokens_per_day=600), record=tmp_path / "calls.jsonl")
    with pytest.raises(ctxbudget.SpendLimitReached):
        agent.invoke({"messages": [QUESTION]})
    first = json.loads((tmp_path / "calls.jsonl").read_text().splitlines()[0])
    assert len(server.bodies) == 1 and first["reply"]["calls"][0]["name"] == "web_search"


def test_langchains_middleware_sees_through_wrapped_models_and_bills_a_reply_that_does_not_parse(server):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ProviderStrategy, StructuredOutputValidationError
    from langchain.chat_models import init_chat_model
    from pydantic import BaseModel

    from ctxbudget.integrations.langchain import BudgetMiddleware

    class Fare(BaseModel):
        pounds: int

    reports, options = [], {"base_url": server.url, "api_key": "k"}
    model, middleware = init_chat_model("openai:gpt-4o", **options), [BudgetMiddleware(on_report=reports.append)]
    chosen_later = init_chat_model("openai:gpt-4o", configurable_fields=["temperature"], **options)
    for variant in (model.bind(temperature=0), model.with_fallbacks([model]), chosen_later):
        create_agent(variant, middleware=middleware).invoke({"messages": [QUESTION]})
    with pytest.raises(StructuredOutputValidationError):
        agent = create_agent(model, response_format=ProviderStrategy(Fare), middleware=middleware)
        agent.invoke({"messages": [QUESTION]})
    assert [(report.model, report.billed.tokens) for report in reports] == [("gpt-4o", 12)] * 4
    assert reports[-1].tokens_before > reports[0].tokens_before + 10


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_langchains_middleware_obeys_a_pin(server, provider):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model
    from langchain_core.messages import convert_to_messages

    from ctxbudget.integrations.langchain import BudgetMiddleware

    name = {"openai": "openai:gpt-4o", "anthropic": "claude-sonnet-4-5", "gemini": "google_genai:gemini-2.5-flash"}
    model = init_chat_model(name[provider], base_url=server.url if provider == "openai" else server.root, api_key="k")
    agent = create_agent(model, middleware=[BudgetMiddleware(ctxbudget.Budget(keep=0.8))])
    for pin in ({}, {"ctxbudget": "pin"}):
        *talk, result = convert_to_messages(search()["messages"])
        agent.invoke({"messages": [*talk, result.model_copy(update={"additional_kwargs": pin})]})
    assert [(b"42,000 tonnes" in raw, b"ctxbudget" in raw) for raw in server.raw] == [(False, False), (True, False)]


def test_a_model_with_no_client_of_ours_is_charged_for_a_broken_stream_and_not_for_its_cache(tmp_path):
    from langchain.agents import create_agent
    from langchain_core.caches import InMemoryCache
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.language_models.fake_chat_models import FakeListChatModelError
    from test_settling import budget_at, ledger

    from ctxbudget.integrations.langchain import BudgetMiddleware

    middleware = [BudgetMiddleware(budget := budget_at(str(tmp_path / "s.db")))]
    agent = create_agent(FakeListChatModel(responses=["18:45"], cache=InMemoryCache()), middleware=middleware)
    for _ in range(3):
        agent.invoke({"messages": [QUESTION]})
    assert ledger(budget, "calls") == 1
    agent = create_agent(FakeListChatModel(responses=["a" * 900], error_on_chunk_number=800), middleware=middleware)
    with pytest.raises(FakeListChatModelError):
        list(agent.stream({"messages": [QUESTION]}, stream_mode="messages"))
    assert ledger(budget) > 200


def test_langchains_middleware_passes_a_providers_own_tool():
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel

    from ctxbudget.integrations.langchain import BudgetMiddleware

    class Model(FakeListChatModel):
        def bind_tools(self, tools, **_):
            assert tools == [{"google_search": {}}]
            return self

    agent = create_agent(Model(responses=["18:45"]), [{"google_search": {}}], middleware=[BudgetMiddleware()])
    assert agent.invoke({"messages": [QUESTION]})["messages"][-1].text == "18:45"


def test_langchains_compressor_keeps_metadata():
    from langchain_core.documents import Document

    from ctxbudget.integrations.langchain import BudgetCompressor

    documents = [Document(p["content"], id=p["title"], metadata={"source": p["url"], "tags": [1]}) for p in PAGES]
    documents.insert(0, Document("", metadata={"tags": [1]}))
    given, compressor = copy.deepcopy(documents), BudgetCompressor(ctxbudget.Budget(keep=0.9))
    kept = compressor.compress_documents(documents, QUESTION)
    (ferry,) = (document for document in kept if EVIDENCE in document.page_content)
    assert (ferry.id, ferry.metadata) == (given[3].id, given[3].metadata) and documents == given
    assert_shrunk([document.page_content for document in kept])
    assert asyncio.run(compressor.acompress_documents(documents, QUESTION)) == kept
    assert compressor.compress_documents([Document("<html><body><script>go()</script></body></html>")], QUESTION) == []


def test_llama_indexs_postprocessor_shrinks_what_a_query_engine_sends_and_records_its_answers(tmp_path):
    from llama_index.core.llms import MockLLM
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import NodeWithScore, TextNode

    from ctxbudget.integrations.llama_index import BudgetPostprocessor

    nodes = [NodeWithScore(node=TextNode(text=p["content"], metadata={"url": p["url"]}), score=0.5) for p in PAGES]

    class Retriever(BaseRetriever):
        def _retrieve(self, query):
            return nodes

    postprocessor = BudgetPostprocessor(ctxbudget.Budget(keep=0.9))
    engine = RetrieverQueryEngine.from_args(Retriever(), MockLLM(), node_postprocessors=[postprocessor])
    for answer in (engine.query(QUESTION), asyncio.run(engine.aquery(QUESTION))):
        assert_shrunk(str(answer))  # this model repeats its prompt
        (ferry,) = (node for node in answer.source_nodes if EVIDENCE in node.text)
        assert (ferry.node_id, ferry.metadata, ferry.score) == (nodes[2].node_id, nodes[2].metadata, 0.5)
    assert [node.text for node in nodes] == [page["content"] for page in PAGES]
    assert postprocessor.postprocess_nodes(nodes) == nodes
    for copied in (pickle.loads(pickle.dumps(postprocessor)), BudgetPostprocessor.from_dict(postprocessor.to_dict())):
        assert copied.budget.keep == 0.9
    recording = BudgetPostprocessor(ctxbudget.Budget(shadow=True, record=str(tmp_path / "calls.jsonl")))
    whole, streamed = (
        RetrieverQueryEngine.from_args(Retriever(), MockLLM(), node_postprocessors=[recording], streaming=streaming)
        for streaming in (False, True)
    )
    answers = [str(whole.query(QUESTION)), str(asyncio.run(whole.aquery(QUESTION))), str(streamed.query(QUESTION))]
    lines = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
    assert [line["reply"]["text"] for line in lines] == answers
    assert all(line["uncut"] and EVIDENCE in line["request"]["messages"][-1]["content"] for line in lines)


@pytest.mark.parametrize(
    ("module", "name"),
    [("langchain", "BudgetCompressor"), ("llama_index", "BudgetPostprocessor")],
)
def test_a_limit_that_cannot_be_held_is_refused(module, name):
    kind = getattr(importlib.import_module(f"ctxbudget.integrations.{module}"), name)
    for settings, words in (({"usd_per_day": 0}, "usd_per_day"), ({"per_user": {"tokens_per_day": 5}}, "per_user")):
        with pytest.raises(ctxbudget.BudgetError, match=f"cannot hold {words}"):
            kind(ctxbudget.Budget(**settings))


@pytest.mark.parametrize("name", ["litellm", "langchain", "llama_index", "mcp"])
def test_a_missing_extra_names_its_command(name, monkeypatch):
    for ours in [module for module in sys.modules if module.startswith(f"ctxbudget.integrations.{name}")]:
        monkeypatch.delitem(sys.modules, ours)
    for loaded in [name, *(module for module in sys.modules if module.startswith(f"{name}."))]:
        monkeypatch.setitem(sys.modules, loaded, None)
    with pytest.raises(ImportError, match=rf"pip install 'ctxbudget\[{name.replace('_', '-')}\]'"):
        importlib.import_module(f"ctxbudget.integrations.{name}")


def test_each_fit_is_a_span_with_figures_and_no_text(server, monkeypatch):
    import openai
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter, reports = TracerProvider(), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    client = ctxbudget.wrap(openai.AsyncOpenAI(base_url=server.url, api_key="k"), TIGHT, on_report=reports.append)
    with provider.get_tracer("app").start_as_current_span("agent") as agent:
        asyncio.run(client.chat.completions.create(**search()))
    ctxbudget.compress(QUESTION, PAGES)
    with pytest.raises(ctxbudget.CannotFit):
        ctxbudget.fit(search(), ctxbudget.Budget(max_input_tokens=5))
    fitted, compressed, failed = spans = [
        s for s in exporter.get_finished_spans() if s.instrumentation_scope.name == "ctxbudget"
    ]
    assert (fitted.name, fitted.parent, compressed.name) == ("fit gpt-4o", agent.get_span_context(), "compress")
    for name in ("tokens_before", "tokens_after", "window", "expected_kept"):
        assert fitted.attributes[f"ctxbudget.{name}"] == getattr(reports[0], name)
    assert fitted.attributes["gen_ai.conversation.compacted"] and failed.attributes["error.type"] == "CannotFit"
    assert not any("Skerrow" in span.to_json() for span in spans)
