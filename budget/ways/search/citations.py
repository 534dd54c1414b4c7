"""Turn an answer's [n] marks into links."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from ctxbudget.compressors.documents import normal_url
from ctxbudget.errors import BudgetError

from .searcher import SearchResult

# Code, an index such as a[1], a year, and a mark that is a link already, are left alone.
_MARK = re.compile(
    r"```.*?```|`[^`\n]*`|(?<!\b[a-z_])(?<!\[)[\[【]([1-9]\d{0,2}(?:\s?[-–,，、]\s?\d{1,3})*)[\]】](?!\(http)", re.S
)


@dataclass(frozen=True)
class Cited:
    text: str  # Markdown
    unknown: tuple[int, ...]  # the marks that point to no result


def cite(answer: str, *results: SearchResult) -> Cited:
    urls: dict[int, str] = {}
    for document in (document for result in results for document in result.data):
        if normal_url(urls.setdefault(int(document.number), document.url)) != normal_url(document.url):
            raise BudgetError(f"two results are numbered {document.number}; give their searches the same conversation")
    unknown: list[int] = []

    def link(number: int) -> str:
        if number not in urls:
            unknown.append(number)
            return f"[{number}?]"
        if not urls[number].startswith(("http://", "https://")):
            return f"[{number}]"
        return f"[[{number}]]({quote(urls[number], safe='%/:?#@!$&*+,;=~', errors='ignore')})"

    text = _MARK.sub(lambda mark: "".join(map(link, _numbers(mark[1]))) if mark[1] else mark[0], answer)
    return Cited(text, tuple(dict.fromkeys(unknown)))


def _numbers(mark: str) -> list[int]:
    spans = re.findall(r"(\d+)(?:\s?[-–]\s?(\d+))?", mark)
    return [number for first, last in spans for number in range(int(first), max(int(first), int(last or 0)) + 1)]
