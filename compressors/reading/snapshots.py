"""A browser's accessibility snapshot, read as the page that it shows."""

import re

from ..documents import URL, Document

_REFERENCE = r"\[ref=\w{1,12}\]|\buid=\w{1,12}"
_REFERENCES = re.compile(_REFERENCE)
_NODE = re.compile(r"\s*(?:- '?|(uid=\w+) )(/?\w+)(.*)")
_ATTRIBUTE = re.compile(r" ?\[(?:ref|level|cursor)=\w+\]| ?\[active\]| level=\"\d\"$")
_LEVEL = re.compile(r"level=\"?([1-6])")
_ABOUT = re.compile(r"(?:- )?Page (URL|Title): (.*)")
_ROOT = re.compile(r'\s*uid=\w+ RootWebArea "([^"]*)"(?:.* url="([^"]*)")?')
_TEXT_ROLES = {"text", "statictext", "paragraph", "generic", "strong", "emphasis", "blockquote", "listitem", "cell"}


def is_snapshot(text: str) -> bool:
    nodes = [line for line in text[:20_000].splitlines() if _NODE.match(line)]
    return len(nodes) >= 5 and sum(bool(_REFERENCES.search(node)) for node in nodes) >= 0.3 * len(nodes)


def read_snapshot(text: str, url: str) -> tuple[Document, str]:
    """The page, in which links and controls keep the references that the agent acts on; and the tool's other words."""
    lines: list[str] = []
    remarks: list[str] = []
    title = ""
    for line in text.splitlines():
        node = _NODE.match(line)
        if about := _ABOUT.match(line):
            title, url = (about[2], url) if about[1] == "Title" else (title, about[2])
        elif not lines and (root := _ROOT.match(line[:3000])):
            title, url = root[1], root[2] or url
        elif not node or not (lines or _REFERENCES.search(line)):
            # A tool's own remarks are short. Beyond that size, a line counts as page text whatever it looks like.
            (remarks if sum(map(len, remarks[-50:])) + len(line) < 1000 and len(remarks) < 50 else lines).append(line)
        elif node[2] == "/url" and lines:
            lines[-1] += node[3].removeprefix(":")
        else:
            lines.append(_line(node[1] or "", node[2], node[3]))
    page = Document("\n".join(filter(None, lines)), title.strip(), url.strip() if URL.match(url) else "")
    return page, "\n".join(line for line in remarks if line.strip() and not line.startswith(("```", "#", "- Page Sn")))


def _line(uid: str, role: str, rest: str) -> str:
    words = _ATTRIBUTE.sub("", rest).strip(" :'")
    words = words[1:-1] if words.count('"') == 2 and words[0] == words[-1] == '"' else words
    if role == "heading":
        level = _LEVEL.search(rest)
        return f"{'#' * int(level[1] if level else 2)} {words}"
    if role.lower() in _TEXT_ROLES and "cursor=pointer" not in rest:
        return words
    if not words and not re.search("box|button|link|slider|switch|radio", role):
        return ""  # a bare container
    return " ".join(filter(None, ("-", role, rest.replace(" [cursor=pointer]", "").strip(" :'"), uid)))
