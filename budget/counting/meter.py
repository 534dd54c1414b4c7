"""The rules by which a family of models is billed for a request."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from .tokenizers import tokenizer


@dataclass(frozen=True)
class Family:
    pattern: str
    vocabulary: str = "o200k_base"
    ratio: float = 1.0  # billed tokens for each token of `vocabulary`
    margin: float = 0.05  # left free under the model's limit
    request: int = 3
    message: int = 4
    call: int = 7
    tools: int = 100  # the instructions that come with any tools
    typescript: bool = False  # whether tools are shown as TypeScript, not JSON


_FAMILIES = (
    Family(r"gpt-(3|4(?![o.]))", "cl100k_base", margin=0.005, call=3, tools=9, typescript=True),
    Family(r"gpt-4", margin=0.005, call=3, tools=9, typescript=True),
    Family(r"gpt-[5-9]|(^|/)o\d", margin=0.005, request=2, call=12, tools=88, typescript=True),
    Family(r"claude", ratio=1.15, margin=0.1, tools=500),
    Family(r"qwen|qwq", "qwen3", message=5),
    Family(r"deepseek", "deepseek_v3"),
    Family(r"glm", "glm4"),
    Family(r"kimi|moonshot", "kimi_k2"),
    Family(r"llama", "llama3", request=31, message=5),
    Family(r"", margin=0.15),
)
_MEDIA_TOKENS = 1600


@dataclass
class Meter:
    """Counts the parts of one request, and keeps note of those it could only estimate."""

    model: str
    vocabulary: str | None = None
    estimated: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.family = next(family for family in _FAMILIES if re.search(family.pattern, self.model.lower()))
        self._count = tokenizer(self.vocabulary or self.family.vocabulary).count
        self._ratio = 1.0 if self.vocabulary else self.family.ratio

    def text(self, text: str) -> int:
        return math.ceil(self._count(text) * self._ratio) if text else 0

    def data(self, value: Any) -> int:
        return self.text(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))

    def call(self, name: str, arguments: str) -> int:
        return self.family.call + 2 * self.text(name) + self.text(arguments)

    def tools(self, functions: list[dict[str, Any]]) -> int:
        return self.family.tools + self.data(functions) if functions else 0

    def block(self, block: dict[str, Any]) -> int:
        """Any content that is not text. An encoded payload is priced by its kind, never by its length."""
        kind = str(block.get("type"))
        self.estimated.add(kind)
        return _MEDIA_TOKENS if re.search("image|audio|video|file|document", kind) else self.data(block)
