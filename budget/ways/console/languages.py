"""The console's words in Chinese. English is the key, with {} for each number or name."""

import json
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

_VARIABLE = re.compile(r"\d+(?:[.,]\d+)*%?|'[^' ]+'")


@cache
def _chinese() -> dict[str, str]:
    return dict(json.loads((files(__package__) / "zh.json").read_text(encoding="utf-8")))


def translator(language: str) -> Callable[..., str]:
    words = _chinese() if language == "zh" else {}
    return lambda text, *values: words.get(text, text).format(*values) if values else words.get(text, text)


def reason(text: str, language: str) -> str:
    """A reason or a warning of a report. Each clause that is not known stays in English."""
    if language != "zh":
        return text

    def clause(english: str) -> str:
        known = _chinese().get(_VARIABLE.sub("{}", english))
        return known.format(*_VARIABLE.findall(english)) if known else english

    if (whole := clause(text)) != text:
        return whole
    action, colon, rest = text.partition(": ")
    return clause(action) + "：" + "；".join(map(clause, rest.split("; "))) if colon else text
