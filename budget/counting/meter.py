"""The rules by which a family of models is billed for a request."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from . import media
from .schemas import as_typescript, without_constraints
from .tokenizers import tokenizer


@dataclass(frozen=True)
class Family:
    vocabulary: str = "o200k_base"
    ratio: float = 1.0  # billed tokens for each token of `vocabulary`
    margin: float = 0.05  # left free under the model's limit
    request: int = 3
    message: int = 4
    call: int = 7  # with its result, beyond their two messages
    parallel: int = 0  # more, when a message makes several
    tools: int = 100  # the instructions that come with any tools
    forced_tools: int = 0  # more, when one must be called
    each_tool: int = 0
    format: int = 0  # the instructions that come with a response schema
    thinking: int = 0  # the instructions that come with a thinking budget
    page: int = 1000  # of a PDF
    typescript: bool = False  # whether tools are shown as TypeScript, not JSON

    @property
    def exact(self) -> bool:
        return self.typescript


_OPENAI = Family(margin=0.005, call=5, parallel=11, tools=9, format=4, typescript=True)
_CLAUDE = Family(
    ratio=1.12,
    margin=0.1,
    call=36,
    tools=490,
    forced_tools=92,
    each_tool=12,
    format=135,
    thinking=29,
    page=2200,
)
_FAMILIES = (
    (r"gpt-oss", Family(request=67, typescript=True, tools=30)),
    (r"gpt-(3|4(?![o.\d]|-\d\b))", replace(_OPENAI, vocabulary="cl100k_base")),
    (r"gpt-4", _OPENAI),
    (r"gpt-[5-9]|(^|/)o\d", replace(_OPENAI, request=2, call=12, parallel=0, tools=88)),
    (r"claude-(opus-4[-.][7-9]|[a-z]+-[5-9]([-.]|$))", replace(_CLAUDE, ratio=1.42, tools=290)),
    (r"claude-(3|[a-z]+-4([-.][01]|-2\d{7})?$)", replace(_CLAUDE, tools=280, forced_tools=0)),
    (r"claude", _CLAUDE),
    (r"qwen|qwq", Family("qwen3", message=5)),
    (r"deepseek.*v4", Family("deepseek_v3", request=80, tools=200)),
    (r"deepseek", Family("deepseek_v3", message=2)),
    (r"glm", Family("glm4", message=2)),
    (r"kimi|moonshot", Family("kimi_k2")),
    (r"llama", Family("llama3", request=31, message=5)),
    (r"m[ia]\w*stral", Family("mistral_v3", request=1, message=2, tools=2, each_tool=8)),
    (r"", Family(margin=0.15)),
)
_OTHER_MEDIA_TOKENS = 1600
_CHARS_AN_ENCRYPTED_TOKEN = 5
_REASONING_ENVELOPE_CHARS = 1000
_OPAQUE = re.compile(r"[\w+/=-]{200,}", re.A)


@lru_cache(1024)
def family_of(model: str, api: str) -> Family:
    family = next(family for pattern, family in _FAMILIES if re.search(pattern, model.lower()))
    if api == "responses" and family.typescript and "oss" not in model:
        return replace(family, tools=2 if family.tools < 50 else 8)
    return family


@dataclass
class Meter:
    """Counts the parts of one request, and keeps note of those it could only estimate."""

    model: str
    api: str = "chat"
    vocabulary: str | None = None
    correction: float = 1.0  # learned from the provider's own counts
    estimated: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.family = family_of(self.model, self.api)
        self._count = tokenizer(self.vocabulary or self.family.vocabulary).count
        self._ratio = self.correction * (1.0 if self.vocabulary else self.family.ratio)

    def text(self, text: str) -> int:
        return math.ceil(self._count(text) * self._ratio) if text else 0

    def data(self, value: Any) -> int:
        """JSON, in which encrypted and encoded stretches count for what they may hold."""
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
        readable = _OPAQUE.sub("", text)
        return self.text(readable) + self.encrypted(len(text) - len(readable))

    def encrypted(self, chars: int) -> int:
        return chars // _CHARS_AN_ENCRYPTED_TOKEN

    def reasoning(self, encrypted_chars: int) -> int:
        return self.encrypted(max(0, encrypted_chars - _REASONING_ENVELOPE_CHARS))

    def signature(self, signature: object) -> int:
        """Since version 3, a signature that is sent back to Gemini restores its thoughts, which are billed as input."""
        if not signature or re.search(r"gemini-[12]", self.model.lower()):
            return 0
        self.estimated.add("thought signatures")
        return self.reasoning(len(str(signature)))

    def call(self, name: str, arguments: str, place: int) -> int:
        """`place` counts from 1 among the calls of one message."""
        return self.family.call + self.family.parallel * (place == 2) + 2 * self.text(name) + self.text(arguments)

    def tools(self, functions: list[dict[str, Any]], forced: bool = False) -> int:
        """Each has a name, a description and parameters. Any other is run by the provider, at a cost that it hides."""
        if not functions:
            return 0
        family = self.family
        self.estimated.update(
            f"the {tool.get('type')} tool" for tool in functions if tool.get("type") not in (None, "function", "custom")
        )
        declared = (
            self.text(as_typescript(functions, self.api == "responses")) if family.typescript else self.data(functions)
        )
        return family.tools + family.forced_tools * forced + family.each_tool * len(functions) + declared

    def response_format(self, schema: Any) -> int:
        shown = without_constraints(schema) if self.family.typescript else schema
        return self.family.format + self.data(shown) if schema else 0

    def block(self, block: dict[str, Any]) -> int:
        """Any content that is not text."""
        kind = str(block.get("type"))
        if kind in ("image", "image_url", "input_image", "computer_screenshot"):
            size = media.image_size(block)
            self.estimated.update([] if size else [f"{kind} of unknown size"])
            return media.image_tokens(self.model.lower(), size, media.find(block, ("detail",)))
        self.estimated.add(kind)
        if kind in ("file", "input_file", "document", "document_url"):
            return self._document(block)
        if medium := re.search("audio|video", kind):
            return media.timed_tokens(self.model.lower(), medium[0], block) or _OTHER_MEDIA_TOKENS
        return self.data(block)

    def _document(self, block: dict[str, Any]) -> int:
        if isinstance(source := block.get("source"), dict) and source.get("type") in ("text", "content"):
            return self.data(block)
        data = media.payload(block)
        if media.find(block, ("file_data", "url", "document_url")).startswith(("data:text/", "data:application/json")):
            return self.text(data.decode(errors="ignore"))
        return self.family.page * media.pages(data)
