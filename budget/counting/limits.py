"""How much input a model takes. Windows come from genai-prices; the tables here fill its gaps."""

import logging
import re
from dataclasses import dataclass
from functools import lru_cache

from ..settings import Budget
from .catalogue import bare_name, listings

log = logging.getLogger("ctxbudget")

UNKNOWN_WINDOW = 16_384
_MAX_DEFAULT_RESERVE = 16_384

# Used only where genai-prices has no window. Where sources or versions differ, the smaller figure stands.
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
    warning: str = ""


@dataclass(frozen=True)
class Learned:
    """What a server has shown of a model, in its own tokens."""

    correction: float = 1.0  # billed tokens for each one that we count
    window: int | None = None
    input_limit: int | None = None
    tells_usage: bool = True  # some refuse a stream that asks for it


@lru_cache(1024)
def window_of(model: str) -> int | None:
    listed = next((info.context_window for info in listings(model) if info.context_window), None)
    return listed or next((window for pattern, window in _WINDOWS if re.search(pattern, bare_name(model))), None)


@lru_cache(1024)
def _warn_once(message: str) -> None:
    log.warning(message)


def ceiling(model: str, requested_output: int | None, budget: Budget, margin: float, learned: Learned) -> Ceiling:
    """`margin` is the share of the model's limit that is left free because the count is an estimate."""
    window, warning = budget.model.context_window or window_of(model), ""
    if learned.window:
        window = min(window or learned.window, learned.window)
    learned_caps = [learned.input_limit] if learned.input_limit else []
    if window is None:
        if budget.max_input_tokens:
            tokens = min([budget.max_input_tokens, *(int(cap * (1 - margin)) for cap in learned_caps)])
            return Ceiling(tokens, requested_output or 0)
        window = UNKNOWN_WINDOW
        warning = f"unknown model {model!r}: assuming a window of {window} tokens; set model.context_window"
        _warn_once(warning)
        if requested_output:  # the model evidently has room for that much, on top of some input
            window = max(window, requested_output + UNKNOWN_WINDOW // 2)
    reserve = requested_output or budget.model.output_reserve
    if reserve is None:
        reserve = min(window // 4, _MAX_DEFAULT_RESERVE)
    caps = [cap for name, size, cap in _INPUT_LIMITS if size == window and re.search(name, model.lower())]
    limit = int(min([window - reserve, *caps, *learned_caps]) * (1 - margin))
    return Ceiling(max(0, min(limit, budget.max_input_tokens or limit)), reserve, warning)
