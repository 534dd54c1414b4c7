"""Recordings, and the audit of what their replies would have lost."""

import json
import random
import stat
import tomllib
from statistics import fmean

import anthropic
import numpy as np
import openai
import pytest
from builders import EVIDENCE, PAGES, PAGES_ZH, QUESTION, assistant, chat, search, tool_round, user
from formats import as_anthropic, as_gemini, as_responses
from loopback import chunks, completion, generated
from test_bench import bench
from typer.testing import CliRunner

import ctxbudget
from ctxbudget.benchmarks.audit import advice, confidence, traces
from ctxbudget.benchmarks.audit.uses import RequestText
from ctxbudget.benchmarks.cli import app

ANSWER = "The last boat back leaves the pier at 18:45. Contractors took 42,000 tonnes of silt out of the channel."


def audit(tmp_path, rows, *options):
    if not isinstance(rows, str):
        rows = "".join(json.dumps(row) + "\n" for row in rows)
    (tmp_path / "t.jsonl").write_text(rows)
    arguments = ["audit", tmp_path / "t.jsonl", "--json", "--out", tmp_path, *options]
    return json.loads(CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout)


def answered(question=QUESTION, answer=ANSWER):
    return [*search(question=question)["messages"], assistant(answer)]


@pytest.mark.parametrize(
    ("source", "text", "arguments"),
    [
        ("Booking HX4T92 is open.", "", {"booking": "HX4T92"}),
        ('{"orders": [{"total": 1249.5}]}', "", {"pay": {"amounts": [1249.5]}}),
        ("See https://tides.example/table?day=3 for more.", "It is at https://tides.example/table?day=3.", None),
        ("The skipper is Morag Tait.", "Ask for Morag Tait.", None),
        ("Run tidectl sync --all first.", "Use `tidectl sync --all`.", None),
        ("if depth < draught:\n    stay_in_port()", "```python\nif depth < draught:\n```", None),
        ("码头的牌子上写着潮退勿行。", "它说“潮退勿行”。", None),
        (PAGES[5]["content"], "Since the rats were removed, puffin numbers have doubled.", None),
        (PAGES_ZH[0]["summary"], "春运的时候，汽车站会增开夜间的班车。", None),
    ],
    ids=["id", "amount", "url", "name", "command", "code", "quotation", "claim", "claim-zh"],
)
def test_what_a_reply_took_is_found_and_missed_once_it_is_gone(source, text, arguments):
    others = [(0, PAGES[0]["content"]), (1, PAGES[1]["content"])]
    whole = RequestText([*others, (2, source)])
    uses = whole.uses({"text": text, "calls": [{"arguments": json.dumps(arguments)}]}, "What now?")
    assert {use.message for use in uses} == {2} and all(whole.holds(uses)) and not any(RequestText(others).holds(uses))


def test_what_the_model_made_up_or_was_asked_is_no_use():
    reply = {"text": "As for Skerrow Island, my guess is 77 rabbits [11].", "calls": []}
    assert RequestText(enumerate(PAGES)).uses(reply, "How many rabbits has Skerrow Island?") == []


def test_the_loss_is_named_with_its_source_and_its_cause(tmp_path):
    tight, whole = audit(tmp_path, [answered()], "--keep", 0.8, "--keep", 1)["budgets"]
    assert tight["kept"] == 0.5 and whole["kept"] == 1 and tight["usd_after"] < whole["usd_after"]
    lost = tight["worst_calls"][0]["lost"]
    assert all("42,000" in use["words"] and "silt" in use["source"] and PAGES[1]["url"] in use["where"] for use in lost)
    assert lost[0]["why"] == "worth less than the room it needs" and not whole["worst_calls"]
    assert stat.S_IMODE((tmp_path / "audit.json").stat().st_mode) == 0o600


def test_it_shows_how_much_of_the_loss_expand_would_find(tmp_path):
    rows = [answered(answer=f"{EVIDENCE} Contractors removed 42,000 tonnes of silt from the channel.")]
    lossy, whole = audit(tmp_path, rows, "--keep", 0.8, "--keep", 1)["budgets"]
    assert lossy["kept"] < 1 and (lossy["findable"], whole["findable"]) == (1, None)
    assert all(loss["findable"] for loss in lossy["worst_calls"][0]["lost"])


def test_a_request_that_would_be_refused_keeps_nothing(tmp_path):
    assert audit(tmp_path, [answered()], "--max-input-tokens", 10)["budgets"][0]["kept"] == 0


def test_the_interval_counts_conversations(tmp_path):
    one, many = audit(tmp_path, [answered()] * 9), audit(tmp_path, [answered(f"{i}. {QUESTION}") for i in range(9)])
    assert (one["audited"]["conversations"], many["audited"]["conversations"]) == (1, 9)
    assert one["budgets"][0]["kept_low"] < 0.05 < 0.25 < many["budgets"][0]["kept_low"]


def test_an_array_of_requests_and_a_providers_response_are_read_and_a_bad_item_is_named(tmp_path):
    logged = {"request": as_gemini(search()), "response": generated({"text": ANSWER})}
    for indent in (None, 2):
        outcome = audit(tmp_path, json.dumps([search(), 5, logged], indent=indent))
        assert [bad["line"] for bad in outcome["skipped"]] == [2] and outcome["budgets"][0]["calls"] == 2
        assert outcome["audited"]["calls"] == outcome["audited"]["left_out"]["no_reply"] == 1


def recorder(server, path, **settings):
    return ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), ctxbudget.Budget(**settings), record=path)


def test_replies_are_recorded_in_every_format_streamed_or_not(server, tmp_path):
    path = tmp_path / "calls.jsonl"
    gpt = recorder(server, path, shadow=True)
    claude = ctxbudget.wrap(
        anthropic.Anthropic(base_url=server.root, api_key="k"), ctxbudget.Budget(shadow=True), record=path
    )
    calls = (
        (gpt.chat.completions, search()),
        (gpt.responses, as_responses(search())),
        (claude.messages, as_anthropic(search())),
    )
    for resource, request in calls:
        resource.create(**request)
        list(resource.create(**request, stream=True))
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["version"], line["uncut"], "18:45" in line["reply"]["text"]) for line in lines] == [
        (3, True, True)
    ] * 6
    assert audit(tmp_path, lines)["audited"]["calls"] == 6


def test_a_stream_with_no_usage_is_recorded_once_it_says_that_it_is_done(server, tmp_path):
    server.reply = lambda *_: (200, [*chunks(), b"data: [DONE]\n\n"])
    list(recorder(server, tmp_path / "calls.jsonl", shadow=True).chat.completions.create(**search(), stream=True))
    assert json.loads((tmp_path / "calls.jsonl").read_text())["reply"]["text"] == "18:45"


def test_secrets_are_left_out_wherever_they_stand_and_a_schema_stays_whole(server, tmp_path):
    login = {"type": "function", "name": "login", "parameters": {"properties": {"password": {"type": "string"}}}}
    remote = {"type": "mcp", "authorization": "SECRET", "server_url": "https://m.example/?k=SECRET"}
    recorder(server, tmp_path / "calls.jsonl").responses.create(
        model="gpt-5",
        input=[{"type": "additional_tools", "role": "developer", "tools": [remote]}, user("Log in")],
        tools=[login, {"type": "shell", "network_policy": {"domain_secrets": [{"value": "SECRET"}]}}],
        extra_body={
            "data_sources": [{"parameters": {"authentication": {"key": "SECRET"}}}],
            **dict.fromkeys(("aws_secret_access_key", "azure_ad_token", "vertex_credentials"), "SECRET"),
        },
    )
    text = (tmp_path / "calls.jsonl").read_text()
    assert "SECRET" not in text and json.loads(text)["request"]["tools"][0] == login


def test_secrets_under_any_name_or_in_an_address_are_left_out(server, tmp_path):
    picture = {"type": "input_image", "image_url": "https://ann:SECRET@files.example/a.png?sig=SECRET"}
    words = {"type": "input_text", "text": "https://shop.example/?item=7"}
    settings = {"temperature": 0.5, "reasoning": {"effort": "low"}, "user": "ann", "service_tier": "flex"}
    recorder(server, tmp_path / "calls.jsonl").responses.create(
        model="gpt-5",
        input=[user([picture, words])],
        tools=[{"type": "mcp", "server_label": "shop", "server_url": "https://m.example/s/SECRET/mcp"}],
        metadata={"session": "SECRET"},
        extra_body={
            "data_sources": [{"parameters": {"key": "SECRET", "pin": 90210, "dsn": "pg://a:SECRET@b"}}],
            "sas": "SECRET",
        },
        **settings,
    )
    text = (tmp_path / "calls.jsonl").read_text()
    request = json.loads(text)["request"]
    assert "SECRET" not in text and "90210" not in json.dumps(request) and request.items() >= settings.items()
    assert request["tools"] == [{"type": "mcp", "server_label": "shop", "server_url": "https://m.example/"}]
    assert request["input"] == [user([picture | {"image_url": "https://files.example/a.png"}, words])]


@pytest.mark.parametrize(
    "layout",
    [
        lambda rows: "[" + ",\n".join(map(json.dumps, rows)) + "]",
        lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
        lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
        lambda rows: json.dumps([*rows, rows[0]], indent=2)[:-50],
        lambda rows: "\n".join([json.dumps(rows[0]), "{", *map(json.dumps, rows[1:])]),
        lambda rows: "\n".join(["{", *map(json.dumps, rows), json.dumps({"request": {}, "api": ["chat"]})]),
    ],
)
def test_every_good_value_is_read_however_the_file_is_laid_out(tmp_path, layout):
    for row in (answered(), {"messages": answered()}):
        assert audit(tmp_path, layout([row] * 3))["audited"]["calls"] == 3


def test_a_refused_call_counts_even_if_its_reply_took_nothing(tmp_path):
    refused = [{"role": "system", "content": "Rule. " * 900}, user("May I?"), assistant("Yes.")]
    options = ("--max-input-tokens", 900, "--max-input-tokens", 9000)
    outcome = audit(tmp_path, [answered(answer=EVIDENCE), refused], *options)
    assert [budget["kept"] for budget in outcome["budgets"]] == [0.5, 1]


def test_conversations_that_the_server_holds_are_told_apart(tmp_path):
    def row(number, **held):
        request = as_responses(search(question=f"{number}. {QUESTION}")) | held
        return {"request": request, "reply": {"id": f"r{number}", "text": EVIDENCE, "calls": []}}

    stored = [row(number, conversation="one") for number in range(3)]
    chains = [row(3), row(4), row(5, previous_response_id="r3"), row(6, previous_response_id="r5")]
    assert audit(tmp_path, stored + chains)["audited"]["conversations"] == 3


def test_keep_is_tried_in_a_models_entry_too(tmp_path):
    (tmp_path / "b.toml").write_text('[deployments.default]\nmodels."gpt-5".keep = 1')
    assert audit(tmp_path, [answered()], "--config", tmp_path / "b.toml", "--keep", 0.8)["budgets"][0]["kept"] == 0.5


def test_only_a_fair_sample_of_a_live_deployment_is_audited(server, tmp_path):
    server.reply = lambda *_: (200, completion({"content": ANSWER}))
    create = recorder(server, path := tmp_path / "calls.jsonl", uncut_share=0.3).chat.completions.create
    for number in range(30):
        first = search(question=f"{number}. {QUESTION}")
        create(**first)
        create(
            **first
            | {"messages": [*first["messages"], assistant("Soon."), user("When?"), *tool_round(PAGES, prefix="b")]}
        )
    recorder(server, path).chat.completions.create(**chat(user("Hi"), assistant(EVIDENCE), user("Again?")))
    uncut = ["<results" not in json.dumps(body) for body in server.bodies[:60]]
    assert uncut[::2] == uncut[1::2] and 4 <= sum(uncut[::2]) <= 15
    audited = audit(tmp_path, path.read_text())["audited"]
    assert (audited["calls"], audited["conversations"]) == (sum(uncut), sum(uncut[::2]))
    assert (audited["left_out"]["already_cut"], audited["left_out"]["needed_no_cut"]) == (60 - sum(uncut), 1)


def test_a_conversation_that_is_drawn_is_still_masked(server, tmp_path):
    request = search([{**PAGES[2], "content": f"{EVIDENCE} Call 13812345678."}, *PAGES[3:]])
    client = recorder(server, tmp_path / "calls.jsonl", uncut_share=1, results={"mask_numbers": True})
    client.chat.completions.create(**request)
    assert EVIDENCE.encode() in server.raw[0] and b"13812345678" not in server.raw[0]


def test_the_sample_gives_a_budget_to_paste(tmp_path):
    output = bench("audit", "--target", 0.9, *(f"--keep={keep}" for keep in (0.5, 0.8, 0.95)), "--out", tmp_path)
    outcome = json.loads((tmp_path / "audit.json").read_text())
    (chosen,), (low, middle, _) = outcome["advice"], outcome["budgets"]
    assert low["kept_low"] < 0.9 <= middle["kept_low"] and chosen["saving"] == middle["saving_against_cached"]
    assert chosen["toml"] in output and tomllib.loads(chosen["toml"])["deployments"]["default"]["keep"] == 0.8


def recorded(number, deployment, day, answer=ANSWER):
    request, reply = search(question=f"{number}. {QUESTION}"), {"id": "", "text": answer, "calls": []}
    about = {"version": 3, "time": 1_798_000_000 + 86_400 * day, "api": "chat", "deployment": deployment}
    return about | {"request": request, "reply": reply, "uncut": True, "shadow": True}


def test_results_are_by_deployment_and_date_with_the_saving_of_a_month(tmp_path):
    (tmp_path / "b.toml").write_text("[deployments.tight]\nkeep = 0.8\n[deployments.whole]\nkeep = 1\n")
    rows = [recorded(number, "tight", number) for number in range(3)] + [recorded(9, "whole", 0)]
    options = ("--config", tmp_path / "b.toml", "--deployment", "tight", "--deployment", "whole")
    tight, whole = audit(tmp_path, rows, *options)["budgets"]
    assert (tight["calls"], tight["kept"], whole["calls"], whole["kept"]) == (3, 0.5, 1, 1)
    assert [day["date"] for day in tight["by_day"]] == ["2026-12-23", "2026-12-24", "2026-12-25"]
    assert tight["usd_saved_a_month"] == pytest.approx(10 * (tight["usd_before"] - tight["usd_after"]))
    assert whole["usd_saved_a_month"] is None  # one call says nothing of a month


def test_a_call_weighs_as_much_as_it_took(tmp_path):
    query = {"name": "web_search", "arguments": json.dumps({"query": "Skerrow pier 18:45"})}
    rows = [recorded(0, "default", 0, "") for _ in range(2)]
    rows[0]["reply"]["calls"] = [query]
    rows[1]["reply"]["text"] = " ".join(page["content"].partition(". ")[0] + "." for page in PAGES[5:])
    (first,), (report,), (both,) = (
        audit(tmp_path, some, "--keep", 0.8)["budgets"] for some in (rows[:1], rows[1:], rows)
    )
    assert first["kept"] == 1 and report["kept"] == 0 and 0 < both["kept"] < 0.35


def test_advice_is_merged_into_the_file_with_its_other_settings_and_comments(tmp_path):
    config = tmp_path / "b.toml"
    config.write_text(
        "# ours\n[deployments.default]\nshadow = true  # for now\nusd_per_day = 5\n[proxy]\ntimeout_s = 9\n"
    )
    rows = [answered(f"{i}. {QUESTION}", EVIDENCE) for i in range(12)]
    (chosen,) = audit(tmp_path, rows, "--target", 0.6, "--keep", 0.8, "--config", config, "--apply")["advice"]
    merged, expected = config.read_text(), {"shadow": False, "usd_per_day": 5, "keep": 0.8}
    assert tomllib.loads(merged) == {"deployments": {"default": expected}, "proxy": {"timeout_s": 9}}
    assert "# ours" in merged and "# for now" in merged
    assert tomllib.loads(chosen["toml"]) == {"deployments": {"default": expected}}


def test_repeats_of_one_conversation_under_other_names_are_one_piece_of_evidence(tmp_path):
    rows = [recorded(0, "default", 0, EVIDENCE) for _ in range(80)]
    for number, row in enumerate(rows):
        row["request"]["user"] = f"user-{number}"
    outcome = audit(tmp_path, rows, "--target", 0.95, "--keep", 0.9)
    assert outcome["audited"]["conversations"] == 1 and outcome["advice"][0]["toml"] is None


def test_it_never_certifies_on_too_little(tmp_path):
    rows = [answered(f"{i}. {QUESTION}", EVIDENCE) for i in range(5)]
    (chosen,) = audit(tmp_path, rows, "--target", 0.95)["advice"]
    assert chosen["toml"] is None and chosen["conversations_needed"] == 72 and "there are 5" in chosen["message"]
    with pytest.raises(ctxbudget.BudgetError, match=r"such as 0\.95"):
        audit(tmp_path, rows, "--target", 95)


def test_the_next_batch_reaches_the_share_that_was_vouched_for():
    batches = np.random.default_rng(0).choice([0.5, 1, 1], (600, 2, 2000))
    assert fmean(after.mean() >= confidence.vouched(before) for before, after in batches) >= 0.95


def test_a_budget_that_misses_its_target_is_seldom_certified():
    dice = random.Random(0)
    samples = [[dice.choice([0, 0.5]) if dice.random() < 0.08 else 1 for _ in range(150)] for _ in range(200)]
    assert fmean(bool(advice.certified([shares], 0.941)) for shares in samples) <= 0.05  # the true share is 0.94
    assert confidence.interval([1] * 90 + [0] * 10) == pytest.approx((0.824, 0.951), abs=0.005)  # Clopper-Pearson's


def test_cost_shows_the_loss_beside_the_saving(tmp_path):
    for messages, kept in ((answered(), "50.0%"), (search()["messages"], "unknown")):
        (tmp_path / "t.json").write_text(json.dumps(messages))
        assert kept in bench("cost", tmp_path / "t.json", "--keep", 0.8, "--out", tmp_path)


def test_the_bundled_sample_has_enough_conversations():
    assert len({call.line for call in traces.sample()}) >= confidence.needed([1.0], 0.95)
