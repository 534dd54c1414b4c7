"""Work that must not be done twice, and the small rules of reading and splitting, each on a text that needs it."""

import pytest
from builders import PAGES, QUESTION, assistant, chat, fit, tool_round, user

from ctxbudget.compressors import cache
from ctxbudget.counting.tokenizers import tokenizer


@pytest.fixture
def encoded(monkeypatch):
    """The texts that reach the encoder."""
    texts, counter = [], tokenizer("o200k_base")
    encode = counter.encode
    monkeypatch.setattr(counter, "encode", lambda text: texts.append(text) or encode(text))
    cache.forget()
    return texts


def test_a_long_chat_does_not_tokenise_its_old_turns_again(encoded):
    messages = []
    for turn in range(20):
        pages = [page | {"content": f"Edition {turn}. {page['content']}"} for page in PAGES]
        messages += [user(f"{QUESTION} Use edition {turn}."), *tool_round({"results": pages}, prefix=f"call_{turn}")]
        earlier = set(encoded)
        encoded.clear()
        fit(chat(*messages), max_input_tokens=4000)
        assert messages[-1]["content"] in encoded and earlier.isdisjoint(encoded)
        assert not any(message["content"] in encoded for message in messages[:-4])
        messages.append(assistant(f"Edition {turn} says: {PAGES[turn % len(PAGES)]['content']}"))
    encoded.clear()
    fit(chat(*messages[:-1]), max_input_tokens=4000)
    assert not encoded


def test_a_cache_holds_as_many_small_entries_as_its_bytes_allow():
    small = cache.Cache(megabytes=16)
    for key in range(60_000):
        small.put(key, key)
    assert 35_000 < sum(small.find(key) is not None for key in range(60_000)) < 60_000
