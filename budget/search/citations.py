"""Turn an answer's [n] marks into links."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from .searcher import SearchResult

# Code, an index such as a[1], and a mark that is a link already, are left alone.
_MARK = re.compile(
    r"```.*?```|`[^`\n]*`|(?<!\b[a-z_])(?<!\[)[\[【](\d{1,6}(?:\s?[,，、]\s?\d{1,6})*)[\]】](?!\(http)", re.S
)


@dataclass(frozen=True)
class Cited:
    text: str  # Markdown
    unknown: tuple[int, ...]  # the marks that point to no result


def cite(answer: str, *results: SearchResult) -> Cited:
    urls = {int(source.number): source.url for result in results for source in result.data}
    unknown: list[int] = []

    def link(number: int) -> str:
        if number not in urls:
            unknown.append(number)
            return f"[{number}?]"
        if not urls[number].startswith(("http://", "https://")):
            return f"[{number}]"
        return f"[[{number}]]({quote(urls[number], safe='%/:?#@!$&*+,;=~', errors='ignore')})"

    text = _MARK.sub(
        lambda mark: "".join(link(int(n)) for n in re.findall(r"\d+", mark[1])) if mark[1] else mark[0], answer
    )
    return Cited(text, tuple(dict.fromkeys(unknown)))
