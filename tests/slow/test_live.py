"""llama.cpp with a 1,024-token window, as the main model and as the helper."""

import json

import openai
import pytest
from builders import LONG_PAGE, PAGES, QUESTION, chat, fit, search, user
from llama import write_gguf
from processes import free_port, program, running
from test_bench import bench

import ctxbudget

REQUEST = chat(
    user(f"<search_results>{json.dumps(PAGES)}</search_results>\n{QUESTION}"), max_tokens=30, temperature=0
) | {"model": "smol"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    server, model, port = program("llama-server"), tmp_path_factory.mktemp("model") / "smol.gguf", free_port()
    write_gguf(model)
    with running(
        [server, "-m", model, "-c", 1024, "-np", 1, "-t", 1, "--host", "127.0.0.1", "--port", port, "--log-disable"],
        port,
        "/health",
    ):
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
    model.unlink()


def test_it_overflows_without_the_wrapper_and_answers_with_it(client):
    with pytest.raises(openai.BadRequestError, match="context"):
        client.chat.completions.create(**REQUEST)
    reports = []
    create = ctxbudget.wrap(client, on_report=reports.append).chat.completions.create
    assert "Skerrow" in create(**REQUEST).choices[0].message.content
    assert "".join(chunk.choices[0].delta.content or "" for chunk in create(**REQUEST, stream=True))
    assert ["refitted" in str(report) for report in reports] == [True, False]
    assert all(0.85 < report.billed.input_tokens / report.tokens_after < 1.15 for report in reports)


def test_as_the_helper_it_is_used_or_refused_with_a_reason(client):
    request = search(LONG_PAGE[1000:3000], name="fetch")
    fitted = fit(request, max_input_tokens=180, helper={"client": client, "model": "smol", "timeout_s": 90})
    assert fitted.report.helper_tokens > 400 and fitted.report.tokens_after <= 180
    if any("its answer" in warning for warning in fitted.report.warnings):
        assert fitted.request == fit(request, max_input_tokens=180).request
    else:
        assert "(summary)" in fitted.request["messages"][-1]["content"]


def test_compare_has_it_answer_cut_and_uncut_and_asks_it_to_judge(client, tmp_path):
    request = REQUEST | chat(
        user(f"<search_results>{json.dumps(PAGES[1:4])}</search_results>\n{QUESTION}"), model="smol"
    )
    (tmp_path / "t.jsonl").write_text(json.dumps(request))
    options = ("--url", client.base_url, "--max-tokens", 20_000, "--max-input-tokens", 200, "--out", tmp_path)
    bench("compare", tmp_path / "t.jsonl", *options)
    outcome = json.loads((tmp_path / "compare.json").read_text())
    (call,) = outcome["calls"] + outcome["not_judged"]  # a model this small may give no verdict
    uncut, cut = call["answers"]["uncut"], call["answers"]["cut"]
    assert uncut["text"] and cut["text"] and cut["tokens"] < uncut["tokens"] < outcome["tokens"] / 2
