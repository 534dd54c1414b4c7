"""Tool results that have broken other programs, at any size."""

import json
import random
from collections.abc import Callable

from ctxbudget.samples import sample

_PAGES = json.loads(sample("en")["messages"][-1]["content"])["results"]
_PROSE = "\n\n".join(page["content"] for page in _PAGES)
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "abcdefghij")


def _junk(size: int) -> str:
    return random.Random(0).randbytes(size).decode("latin-1")


def _numbered(template: str, size: int) -> str:
    return "".join(template.replace("#", str(i)) for i in range(size // len(template)))


# Each takes a size of about a million.
TEXTS: dict[str, Callable[[int], str]] = {
    "spaces": lambda n: " " * n,
    "spaces between words": lambda n: "a" + " " * n + "b",
    "line breaks": lambda n: "a" + "\n" * n + "b",
    "one letter": lambda n: "a" * n,
    "one digit": lambda n: "1" * n,
    "spaced digits": lambda n: "1 " * (n // 2),
    "chinese without a stop": lambda n: "".join(chr(0x4E00 + i * 7919 % 5000) for i in range(n * 3 // 10)),
    "special tokens": lambda n: "<|endoftext|> </s> <|im_start|>" * (n // 31),
    "lone surrogates": lambda n: "The boat \ud83d left. " * (n // 17),
    "binary": _junk,
    "cut-off json": lambda n: json.dumps({"results": _PAGES * (n // 6000 + 1)})[:n],
    "deep json": lambda n: "[" * (n // 20) + "]" * (n // 20),
    "deep objects": lambda n: '{"a":' * (n // 20) + "1" + "}" * (n // 20),
    "deep html": lambda n: "<html><body>" + "<div>" * (n // 20) + "The boat left." + "</div>" * (n // 20),
    "open tags": lambda n: "<a <b <script " * (n // 14),
    "brackets": lambda n: "[a](" * (n // 4),
    "quotes": lambda n: '["' + '\\"' * (n // 2),
    "stops": lambda n: ". " * (n // 2),
    "short sentences": lambda n: "Go on. " * (n // 7),
    "short lines": lambda n: "a\n" * (n // 2),
    "fences": lambda n: "```\n" * (n // 4),
    "table": lambda n: "|a|b|\n" * (n // 6),
    "urls": lambda n: _numbered("https://a.example/#\n", n),
    "links": lambda n: _numbered("#. [Boat #](https://a.example/#)\nThe boat # left.\n\n", n),
    "many results": lambda n: json.dumps(
        [{"title": f"T{i}", "url": f"https://a.example/{i}", "content": f"Boat {i} left."} for i in range(n // 80)]
    ),
    "our openings": lambda n: '<results shown="1 of 1" note="x">\n' * (n // 34),
    "our notes": lambda n: '<recalled note="x">\n' * (n // 20),
    "markers": lambda n: "<search_results>" * (n // 16),
    "closed markers": lambda n: "<search_results>Boats leave.</search_results>" * (n // 45),
    "labels": lambda n: _numbered("Title: Boat #\nURL: https://a.example/#\nContent: The boat left.\n", n),
    "labels that never repeat": lambda n: _numbered("#x Source#: a\n", n).translate(_DIGITS_AS_LETTERS),
    "numbered sources": lambda n: _numbered("[Source #]\nThe boat left.\n", n),
    "many groups": lambda n: _numbered("Query #: boats\n[1] The boat # left.\n[2] It sank.\n", n),
    "one number": lambda n: "[1] The boat left.\n" * (n // 19),
    "tagged records": lambda n: _numbered('<source id="#">The boat # left.</source>\n', n),
    "tags that never repeat": lambda n: _numbered("<doc#>The boat left.</doc#>", n),
    "unopened tags": lambda n: "</source>" * (n // 9),
    "unclosed tags": lambda n: '<source id="1">' * (n // 15) + "</source>",
    "many small runs": lambda n: _numbered('<doc id="#">A boat left.</doc><doc id="#b">It sank.</doc> and so ', n),
    "many small lists": lambda n: _numbered('Results: [{"url": "https://a.example/#", "text": "It left."}]\n', n),
    "lead-ins": lambda n: "Use the search results below:\n" * (n // 30),
    "snapshot": lambda n: _numbered('- link "Boat #" [ref=e#]:\n', n),
    "headings": lambda n: _numbered("## Boat\nRun this:\n", n),
    "prose": lambda n: _numbered(_PROSE.replace(".", " #."), 2 * n),
}
