import base64
import struct
from functools import cache

import pytest
import splintr
from builders import LONG_PAGE, LONG_PAGE_ZH, chat, fit, search, tool_round, user

import ctxbudget

_loaded = cache(splintr.Tokenizer.from_pretrained)  # each takes tens of megabytes, which are never given back


def tokens(text, vocabulary="o200k_base"):
    return len(_loaded(vocabulary).encode_ordinary(text))


def alone(content, model="gpt-4o", **fields):
    return {"model": model, "messages": [user(content)], **fields}


def test_text_is_its_tokens_and_the_framing():
    assert ctxbudget.count(alone(LONG_PAGE)) == tokens(LONG_PAGE) + 7
    assert ctxbudget.count(alone(LONG_PAGE_ZH, "gpt-4")) == tokens(LONG_PAGE_ZH, "cl100k_base") + 7


def test_tool_schemas_and_calls_count_against_the_ceiling():
    tools = [
        {"type": "function", "function": {"name": f"tool_{i}", "description": LONG_PAGE[:200], "parameters": {}}}
        for i in range(40)
    ]
    assert ctxbudget.count(search() | {"tools": tools}) > ctxbudget.count(search()) + 40 * tokens(LONG_PAGE[:200])
    with pytest.raises(ctxbudget.CannotFit, match="tools"):
        fit(search() | {"tools": tools}, max_input_tokens=1000)
    assert ctxbudget.count(chat(user("Hi"), *tool_round("ok", arguments={"query": LONG_PAGE}))) > tokens(LONG_PAGE)


@pytest.mark.parametrize(
    "text",
    ["a" * 100_000, " " * 1_000_000, "It ends at <|endoftext|>.", "half \ud83d a pair"],
    ids=["letters", "spaces", "special", "surrogate"],
)
def test_awkward_text_counts_as_ordinary_text(text):
    assert ctxbudget.count(alone(text)) == tokens(text.replace("\ud83d", "\ufffd")) + 7


@pytest.mark.parametrize("kind", ["image_url", "video_url", "file"])
def test_media_is_priced_by_kind_not_by_length_and_goes_out_unchanged(kind):
    request = alone([{"type": kind, kind: {"url": "data:image/png;base64," + "QUJD" * 100_000}}])
    fitted = fit(request)
    assert fitted.request == request and 85 <= fitted.report.tokens_before < 7000 and kind in fitted.report.warnings[0]


@pytest.mark.parametrize(
    ("model", "least", "most"),
    [
        ("gpt-4o-2024-08-06", 110_000, 128_000),
        ("gpt-4", 6000, 6144),
        ("gpt-5", 265_000, 272_000),
        ("gpt-5.4", 900_000, 922_000),
        ("ft:gpt-4o-mini-2024-07-18:acme::abc", 110_000, 128_000),
    ],
)
def test_the_default_ceiling_is_the_models_input_limit_less_the_reserve(model, least, most):
    report = fit(alone("Hi", model)).report
    assert least <= report.ceiling <= most and not report.warnings


def test_requested_output_is_reserved_and_the_window_can_be_overridden():
    report = fit(alone("Hi", max_tokens=104_800), model={"context_window": 140_000}).report
    assert report.output_reserve == 104_800 and 34_000 < report.ceiling <= 35_200
    assert fit(alone("Hi"), model={"context_window": 1000, "output_reserve": 100}).report.ceiling in range(880, 901)
    assert fit(alone("Hi", "gpt-4"), max_input_tokens=100_000).report.ceiling <= 6144


def test_an_unknown_model_gets_no_ceiling_and_one_warning(caplog):
    reports = [fit(alone("Hi", "house-model-7")).report for _ in range(3)]
    assert reports[0].ceiling > 10**7 and "house-model-7" in reports[2].warnings[0]
    assert len(caplog.records) == 1


@pytest.mark.parametrize(
    ("model", "detail", "expected"),
    [
        ("gpt-4o", "auto", 1105),
        ("gpt-4o", "low", 85),
        ("gpt-5.2", "auto", 2448),
        ("claude-sonnet-4-5", "auto", 1568),
        ("claude-opus-4-7", "auto", 2691),
        ("gemini-3-pro", "auto", 1100),
    ],
)
def test_an_image_is_counted_by_its_dimensions(model, detail, expected):
    header = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", 1920, 1080) + bytes(50_000)
    url = "data:image/png;base64," + base64.b64encode(header).decode()
    image = alone([{"type": "image_url", "image_url": {"url": url, "detail": detail}}], model)
    assert ctxbudget.count(image) - ctxbudget.count(alone([], model)) == expected


def test_an_unknown_block_is_estimated_and_flagged():
    report = fit(alone([{"type": "hologram", "caption": LONG_PAGE}])).report
    assert report.tokens_before > tokens(LONG_PAGE) and "hologram" in report.warnings[0]


def test_a_tokenizer_can_be_named():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer as Reference

    for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"):
        expected = len(Reference.from_file(hf_hub_download(name, "tokenizer.json")).encode(LONG_PAGE).ids)
        assert ctxbudget.count(alone(LONG_PAGE), ctxbudget.Budget(model={"tokenizer": name})) == expected + 7
    assert (
        ctxbudget.count(alone(LONG_PAGE_ZH), ctxbudget.Budget(model={"tokenizer": "cl100k_base"}))
        == tokens(LONG_PAGE_ZH, "cl100k_base") + 7
    )
