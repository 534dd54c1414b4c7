"""Read a server's complaint that the context is too long.

These are not in the wire formats, since one format has many servers, and gateways pass on the words of any.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from ..wire.fields import Json, at

_WINDOW = re.compile(  # input and output together
    r"context (?:length|size|window)(?: is| of)?(?: only)? \(?(\d+)|maximum model length of (\d+)"
    r"|(\d+) maximum context length|exceed context limit: \d+ \+ \d+ > (\d+)|exceeded model token limit: (\d+)"
    r"|n_ctx\W{1,5}(\d+)|max_new_tokens` must be <= (\d+)|current length is \d+ while limit is (\d+)"
)
_INPUT_LIMIT = re.compile(
    r"configured limit of (\d+)|tokens > (\d+) maximum|maximum number of tokens allowed \(?(\d+)"
    r"|range of input length should be \[1, ?(\d+)|maximum (?:allowed (?:input )?|prompt )length (?:is |of |\()(\d+)"
    r"|prompt token count of \d+ exceeds the limit of (\d+)"
)
# Not vLLM's "at least N" or "you passed N", which are only the limit plus one.
_INPUT = re.compile(
    r"resulted in (\d+)|\((\d+) in the messages|too long: (\d+)|context limit: (\d+) \+|n_prompt_tokens\W{1,5}(\d+)"
    r"|(?:input(?: length| token count)?|prompt \(length) \(?(\d+)|(?<!at least )(?:prompt|request) contains (\d+)"
    r"|(\d+) tokens from the input|prompt token count of (\d+)"
)
_WITHOUT_NUMBERS = re.compile(
    r"context_length_exceeded|exceed_context_size|contextwindowexceeded|outofcontext|too many input tokens"
    r"|(?:prompt|input)(?: is |_| )too[ _]long|context window exceeds|prompt exceeds max|exceeds? max message tokens"
    r"|(?:exceeds?|exceeded|(?:longer|greater|larger) than) (?:[\w']+ ){0,4}context"
)
# Such words come with a rate limit, or with a limit on the output, and a shorter request cures neither.
_OTHER_LIMITS = re.compile(
    r"per (?:min|hour|day)|rate limit|please wait|max_\w*tokens\W{0,2}(?: or \S+)? is too large(?!.*input)"
)
_OTHER_STATUSES = (401, 403, 422, 429)
_MAX_CHARS = 20_000


@dataclass(frozen=True)
class Overflow:
    window: int | None = None
    input_limit: int | None = None
    input_tokens: int | None = None  # of the request that was refused
    is_echo: bool = False  # the request holds the same words, so they may not be the server's


def server_words(error: object) -> str:
    """What the server itself says in an error's body, without the fields in which it may quote the request."""
    if isinstance(error, bytes):
        error = error.decode(errors="replace")
    if isinstance(error, str):
        with suppress(ValueError, RecursionError):
            return server_words(parsed) if isinstance(parsed := json.loads(error), dict | list) else error
        return error[:_MAX_CHARS]
    if isinstance(error, list):
        return server_words(error[0]) if error else ""
    if not isinstance(error, dict):
        return ""
    inner = (error.get("error"), at(error, "response", "error"), at(error, "metadata", "raw"))
    texts = [said for key in ("message", "detail", "code", "type") if isinstance(said := error.get(key), str)]
    figures = [f"{key}: {error[key]}" for key in ("n_ctx", "n_prompt_tokens") if isinstance(error.get(key), int)]
    return " ".join(filter(None, [*texts, *figures, *map(server_words, inner)]))[:_MAX_CHARS]


def read_overflow(status: int | None, said: str, request: Json) -> Overflow | None:
    text = _plain(said)
    *limits, size, bare = (pattern.search(text) for pattern in (_WINDOW, _INPUT_LIMIT, _INPUT, _WITHOUT_NUMBERS))
    if status in _OTHER_STATUSES or _OTHER_LIMITS.search(text) or not (any(limits) or bare):
        return None
    given = _letters(json.dumps(request, ensure_ascii=False, default=str))
    if any(_letters(match[0]) in given for match in (*limits, None if any(limits) else bare) if match):
        return Overflow(is_echo=True)
    window, limit, tokens = (int(match[match.lastindex or 0][:12]) if match else None for match in (*limits, size))
    return Overflow(window, limit, tokens)


def _plain(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.lower().replace("\\u003e", ">"))


def _letters(text: str) -> str:
    """A server may change the case, the spacing and the escapes of what it quotes, and take a number from elsewhere."""
    return re.sub(r"\\[nrt]|[^a-z]", "", text.lower())
