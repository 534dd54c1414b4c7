"""How much input a model takes. Windows come from genai-prices; the tables here fill its gaps."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ..settings import Budget
from .catalogue import bare_name, listings

NO_CEILING = 64_000_000  # more tokens than a request can hold
UNKNOWN_WINDOW = 16_384
_MAX_DEFAULT_RESERVE = 16_384

# Guesses, for where genai-prices has no window. They cut nothing until a server has refused a request.
# Where sources or versions differ, the smaller figure stands.
_WINDOWS = (
    (r"qwen-long", 10_000_000),
    (r"qwen-(plus|turbo)", 131_072),
    (r"qwen-flash", 1_000_000),
    (r"qwen3-coder|qwen3-next|qwen3-vl|qwen3.*-2507|qwen3\.\d|qwen[4-9]", 262_144),
    (r"qwen|qwq", 32_768),
    (r"glm-4\.[6-9](?!v)|glm-[5-9]", 200_000),
    (r"glm-4\.5v", 64_000),
    (r"glm-4(?!v)", 128_000),
    (r"kimi", 131_072),
    (r"deepseek", 64_000),
    (r"gemini-(1\.5|[2-9])", 1_048_576),
    (r"claude", 200_000),
    (r"gpt-([5-9]|4o|4\.5|oss)", 128_000),
    (r"llama-?(3\.[1-9]|4)", 128_000),
    (r"llama-?3", 8192),
    (r"m[ia]\w*stral", 32_000),
)
# Models that take less input than their window, whatever the output: (name, window, input limit).
_INPUT_LIMITS = (
    (r"gpt-[5-9]", 400_000, 272_000),
    (r"gpt-[5-9]", 1_050_000, 922_000),
    (r"gpt-[5-9]", 1_000_000, 872_000),
    (r"qwen", 32_768, 30_720),
    (r"qwen", 131_072, 129_024),
    (r"qwen", 262_144, 258_048),
    (r"qwen", 1_000_000, 983_616),
)


@dataclass(frozen=True)
class Ceiling:
    tokens: int
    output_reserve: int
    firm: int  # what surely holds; a request that cannot be made to fit a likely limit may go up to here
    guess: int  # what to try first if the server refuses a request and gives no figures
    warning: str = ""


@dataclass(frozen=True)
class Learned:
    """What a server has shown of a model, in its own tokens."""

    server: str = ""
    served: str = ""  # the model behind the name, if that is an alias
    correction: float = 1.0  # billed tokens for each one that we count
    window: int | None = None
    input_limit: int | None = None
    likely_limit: int | None = None  # an input that it took after a refusal without figures
    tells_usage: bool = True  # some refuse a stream that asks for it
    binds_thinking: bool = False
    takes_tools: bool = True  # ours, in a request that has none
    takes_more_tools: bool = True  # ours, beside the app's


@lru_cache(1024)
def window_of(model: str, server: str) -> tuple[int | None, bool]:
    """The window, and whether it is known rather than guessed."""
    for info, is_resold in listings(model, server):
        if info.context_window:
            return info.context_window, not is_resold
    return next((window for pattern, window in _WINDOWS if re.search(pattern, bare_name(model))), None), False


def ceiling(model: str, requested_output: int | None, budget: Budget, margin: float, learned: Learned) -> Ceiling:
    """`margin` is the share of the model's limit that is left free because the count is an estimate."""
    given, model, warning = budget.model.context_window, learned.served or model, ""
    window, is_known = (given, True) if given else window_of(model, learned.server)
    is_known &= bool(given) or not learned.served  # an alias may lead to another model next time
    if learned.window:
        window, is_known = min(learned.window, window if window and is_known else NO_CEILING), True
    elif learned.input_limit and not is_known:
        window = None
    elif window is None and not (budget.max_input_tokens or learned.likely_limit):
        window = max(UNKNOWN_WINDOW, (requested_output or 0) + UNKNOWN_WINDOW // 2)
        warning = f"unknown model {model!r}: its server decides what is too long; set model.context_window"
    reserve = requested_output or budget.model.output_reserve
    if reserve is None:
        reserve = min((window or 0) // 4, _MAX_DEFAULT_RESERVE)
    caps = [cap for name, size, cap in _INPUT_LIMITS if size == window and re.search(name, model.lower())]
    by_window = min(window - reserve, *caps, NO_CEILING) if window else None

    def least(*limits: int | None) -> int:
        usable = (max(0, int(limit * (1 - margin))) for limit in limits if limit is not None)
        return min([budget.max_input_tokens or NO_CEILING, *usable])

    firm = least(learned.input_limit, by_window if is_known else None)
    return Ceiling(min(firm, least(learned.likely_limit)), reserve, firm, least(by_window), warning)
