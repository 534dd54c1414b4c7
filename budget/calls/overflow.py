"""Read a server's complaint that the context is too long."""

import re
from dataclasses import dataclass

_WINDOW = re.compile(  # input and output together
    r"maximum context length is (\d+)|exceed context limit: \d+ \+ \d+ > (\d+)|exceeded model token limit: (\d+)"
    r"|n_ctx\W{1,5}(\d+)|available context size \((\d+)"
)
_INPUT_LIMIT = re.compile(
    r"configured limit of (\d+)|tokens > (\d+) maximum|maximum number of tokens allowed \(?(\d+)"
    r"|range of input length should be \[1, ?(\d+)"
)
# Not vLLM's "at least N", which is only the limit plus one.
_INPUT = re.compile(
    r"resulted in (\d+)|\((\d+) in the messages|too long: (\d+)|context limit: (\d+) \+|input token count \((\d+)"
    r"|n_prompt_tokens\W{1,5}(\d+)"
)
_WITHOUT_NUMBERS = re.compile(
    r"context_length_exceeded|exceed_context_size|exceeds the (?:available )?context|longer than the context length"
    r"|(?:prompt|input) is too long"
)


@dataclass(frozen=True)
class Overflow:
    window: int | None
    input_limit: int | None
    input_tokens: int | None  # of the request that was refused


def read_overflow(error: str) -> Overflow | None:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", error[:20_000].lower().replace("\\u003e", ">"))
    found = [pattern.search(text) for pattern in (_WINDOW, _INPUT_LIMIT, _INPUT)]
    window, limit, tokens = (int(match[match.lastindex or 0][:12]) if match else None for match in found)
    return Overflow(window, limit, tokens) if window or limit or _WITHOUT_NUMBERS.search(text) else None
