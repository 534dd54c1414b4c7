"""Responses and Anthropic Messages, and the validity rules of all three formats."""

import json

import pytest
from builders import EVIDENCE, PAGES, QUESTION, assistant, chat, fit, sample, search, small_talk, tool_round, user
from formats import as_anthropic, as_responses, blocks, check

import ctxbudget

FORMATS = {
    "responses": lambda request: as_responses(request, reasoning=True),
    "anthropic": lambda request: as_anthropic(request, thinking=True),
    "anthropic bound": lambda request: as_anthropic(request, thinking=True, model="claude-opus-5-5"),
}
LOOP = chat(user(QUESTION), *tool_round(PAGES[:6]), *tool_round(PAGES[6:], prefix="second"))
HOUR = {"type": "ephemeral", "ttl": "1h"}


@pytest.mark.parametrize("convert", [as_responses, as_anthropic])
@pytest.mark.parametrize(("language", "answer"), [("en", "18:45"), ("zh", "2016年9月28日")])
def test_each_format_is_detected_and_keeps_the_evidence(convert, language, answer):
    fitted = fit(convert(sample(language)), max_input_tokens=600)
    assert answer in json.dumps(fitted.request, ensure_ascii=False)
    assert ctxbudget.count(fitted.request) == fitted.report.tokens_after <= 600


def test_thinking_in_the_open_loop_stays_unless_an_edit_has_voided_it():
    def thinking(request):
        return [
            block
            for message in fit(request, max_input_tokens=500).request["messages"]
            for block in blocks(message, "thinking")
        ]

    bound = FORMATS["anthropic bound"](LOOP)
    assert len(thinking(FORMATS["anthropic"](LOOP))) == 2
    assert thinking(bound) == []
    assert len(thinking(FORMATS["anthropic bound"](search()))) == 1
    assert (
        len(
            thinking(
                bound | {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}}
            )
        )
        == 2
    )


def test_cache_marks_stay_and_outlive_their_message_with_their_ttl():
    request = as_anthropic(chat(*small_talk(15), user(QUESTION), *tool_round(PAGES)))
    request["messages"][1]["content"][0]["cache_control"] = HOUR
    request["messages"][-1]["content"][0]["cache_control"] = {"type": "ephemeral"}
    sent = fit(request, max_input_tokens=600).request
    assert sent["system"] == [{"cache_control": HOUR, "type": "text", "text": request["system"]}]
    assert sent["messages"][-1]["content"][0]["cache_control"] == {"type": "ephemeral"}


def test_with_history_on_the_server_all_new_input_stays():
    output = {"type": "function_call_output", "call_id": "elsewhere", "output": json.dumps(PAGES)}
    alone = {"model": "gpt-5", "previous_response_id": "resp_1", "input": [output]}
    assert fit(alone).request == alone
    sent = fit(alone | {"input": [output, user(QUESTION)]}, max_input_tokens=200).request["input"]
    assert sent[0]["call_id"] == "elsewhere" and EVIDENCE in sent[0]["output"]
    assert fit({"model": "gpt-5", "input": [output, user(QUESTION)]}).request["input"] == [user(QUESTION)]


def test_encrypted_search_blocks_and_cited_text_stay_or_go_whole():
    found = {
        "type": "web_search_tool_result",
        "tool_use_id": "s",
        "content": [{"type": "web_search_result", "url": "https://a.example", "encrypted_content": "QUJD" * 1000}],
    }
    cited = {"type": "text", "text": PAGES[0]["content"], "citations": [{"encrypted_index": "x"}]}
    answer = assistant([{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}, found, cited])
    request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [user("Skerrow?"), answer, user("And then?")]}
    assert fit(request).request == request
    assert len(fit(request, max_input_tokens=300).request["messages"]) == 1


def test_words_after_tool_results_stay_and_count_as_the_question():
    request = as_anthropic(search(question="Look the island up."))
    request["messages"][-1]["content"].append({"type": "text", "text": QUESTION})
    result, words = fit(request, max_input_tokens=250).request["messages"][-1]["content"]
    assert words["text"] == QUESTION and EVIDENCE in result["content"]


def test_a_system_message_in_mid_conversation_keeps_its_neighbours():
    request = as_anthropic(chat(*small_talk(15), user("Hello")))
    request["messages"].insert(3, {"role": "system", "content": "Be brief."})
    sent = fit(request, max_input_tokens=300).request
    check("anthropic", sent, request)
    assert [m["role"] for m in sent["messages"][:3]] == ["user", "system", "assistant"]


def test_results_in_a_bare_input_string_are_compressed():
    sent = fit(
        {"model": "gpt-5", "input": f"<search_results>{json.dumps(PAGES)}</search_results>\n{QUESTION}"},
        max_input_tokens=200,
    ).request
    assert EVIDENCE in sent["input"] and sent["input"].endswith(QUESTION)


def test_the_first_larger_model_that_holds_the_pinned_parts_takes_over():
    request = chat(user("word " * 20_000)) | {"model": "gpt-4"}
    fitted = fit(request, larger_models=["gpt-3.5-turbo", "gpt-4o", "gpt-4.1"])
    assert (
        fitted.request == request | {"model": "gpt-4o"} and "moved from gpt-4 to gpt-4o" in fitted.report.warnings[-1]
    )
    with pytest.raises(ctxbudget.CannotFit):
        fit(request, larger_models=["gpt-4o"], max_input_tokens=5000)


@pytest.mark.parametrize("caching", [{}, {"cache_control": {"type": "ephemeral"}}])
def test_bound_thinking_is_only_ever_sent_after_the_prefix_that_produced_it(caching):
    def bare(messages):
        return [(m["role"], [b for b in blocks(m) if b["type"] != "thinking"] or m["content"]) for m in messages]

    talk = [
        *small_talk(7),
        user("Summarise the whole conversation."),
        *LOOP["messages"][2:],
        assistant("Done."),
        user("Hi"),
    ]
    whole, produced_after = FORMATS["anthropic bound"](chat(*talk)) | caching, {}
    for end in range(1, len(whole["messages"]) + 1, 2):
        sent = fit(whole | {"messages": whole["messages"][:end]}).request["messages"]
        for place, message in enumerate(sent):
            assert all(
                produced_after[block["signature"]] == bare(sent[:place]) for block in blocks(message, "thinking")
            )
        for following in whole["messages"][end : end + 1]:
            produced_after[following["content"][0]["signature"]] = bare(sent)
