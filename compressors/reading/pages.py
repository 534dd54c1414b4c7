"""From markup and junk to the Markdown that a person would read."""

import html
import re
from contextlib import suppress
from typing import Any

from ..documents import URL, Document
from ..sentences import GAP
from .prompts import NAMES_MATERIAL
from .spelling import with_cells_repeated, with_formulas
from .subtitles import are_subtitles, as_prose

_DOCUMENT = re.compile(r"<(?:!doctype html|html|head|body)[\s>]", re.I)
_FIRST_TAG = re.compile(r"[\ufeff\s]*+<(\w*)")
_BLOCK_NAMES = (
    "p|div|br|li|ul|ol|tr|table|h[1-6]|article|section|nav|header|footer|main|aside|blockquote|pre|form|details|summary"
)
_INLINE_NAMES = (
    "a|b|i|u|em|strong|span|mark|font|img|sup|sub|small|code|td|th|tbody|thead|meta|link|input|button|label|ins|kbd"
    "|figure|figcaption|picture|iframe|html|head|body|title|hr|time|svg|path|!doctype"
)
HTML_NAMES = frozenset(f"{_BLOCK_NAMES}|{_INLINE_NAMES}|h1|h2|h3|h4|h5|h6|script|style|option|dd|dt".split("|"))
_BLOCK_TAG = re.compile(rf"</?(?:{_BLOCK_NAMES})(?:\s[^<>]{{0,2000}})?/?>", re.I)
_INLINE_TAG = re.compile(rf"</?(?:{_INLINE_NAMES})(?:\s[^<>]{{0,2000}})?/?>", re.I)
_HEADING_TAG = re.compile(r"<h([1-6])(?:\s[^<>]{0,2000})?>\s*", re.I)
_HIDDEN = re.compile(r"<(script|style|noscript|svg|template)[\s>].*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)", re.I | re.S)
_IMAGE_TAG = re.compile(r"<img\s[^<>]{0,2000}>", re.I)
_ATTRIBUTE = re.compile(r"""\s(src|alt)=(?:"([^"]*)"|'([^']*)')""", re.I)
_RAISED = re.compile(r"(?<=[^\s(])<sup\b[^<>]{0,200}>([^<>]{1,20})</sup>|(?<=\d)<sub>([^<>]{1,20})</sub>", re.I)
_STRUCK = re.compile(
    r"<(?:(del|s|strike)(?:\s[^<>]{0,500})?|(\w+)\s[^<>]{0,500}?line-through[^<>]{0,500})>"
    r"((?:[^<]++|<(?!/(?:\1|\2)\s*>)){0,40})</(?:\1|\2)\s*>",
    re.I,
)
_TEXT_NODE = re.compile(r"(<[^<>]*>)|[^<>\s](?:[^<>\n]*[^<>\s])?")
# In Markdown, a comment may hold a fact, such as a version or a page's number.
_CODE = re.compile(r"(```.*?(?:```|\Z)|`[^`\n]{1,200}`|<!--[^<]{0,600}?-->)", re.S)
_MARKDOWN = re.compile(r"^(?:#{1,6} \S|```|\|.*\|[ \t]*$)", re.M)
_TITLE = re.compile(r"<title[^<>]{0,200}>([^<]{1,500})<", re.I)
_CANONICAL = re.compile(r"<(?:link|meta)\s[^<>]{0,500}(?:rel=.?canonical|og:url)[^<>]{0,500}>", re.I)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[\da-fA-F]{1,6}|[a-zA-Z]{2,8});")
_ENCODED = re.compile(r"data:[\w/+.-]{1,40};base64,[\w+/=]+")
_CONTROLS = bytes([*range(9), 11, 12, *range(14, 32), 127])

_MARKDOWN_STYLE: Any = {"heading_style": "ATX", "bullets": "-", "escape_asterisks": False, "escape_underscores": False}
_MAX_CONVERTED_TAGS = 40_000  # the libraries' time grows faster than the page


def is_html(text: str) -> bool:
    """Markdown may open with HTML too, as many a README does."""
    if not (first := _FIRST_TAG.match(text, 0, 2000)) or NAMES_MATERIAL.search(first[1].lower().replace("article", "")):
        return False
    if _DOCUMENT.search(text, 0, 5000):
        return True
    return len(_BLOCK_TAG.findall(text, 0, 20_000)) >= 4 and not _MARKDOWN.search(re.sub(r"(?s)<pre.*", "", text))


def read_page(text: str, url: str = "") -> Document:
    """A fetched page as a document: its main text, and its title and address where the markup gives them."""
    if not is_html(text):
        return Document(clean(text), url=url)
    title = _TITLE.search(text)
    if not url and (tag := _CANONICAL.search(text)) and (address := URL.search(tag[0])):
        url = address[0]
    return Document(clean(text), clean(title[1]) if title else "", url)


def clean(text: str) -> str:
    """Text without markup, encoded pictures or undecodable bytes. Plain text comes back as it is."""
    text = text.encode(errors="ignore").translate(None, _CONTROLS).decode().replace("\ufeff", "").replace("\ufffd", "")
    if are_subtitles(text):
        text = as_prose(text)
    elif is_html(text):
        text = _markdown(_spell_out(text))
    elif "<" in text or "&" in text:
        text = _without_stray_html(text)
    return (_ENCODED.sub(GAP, text) if ";base64," in text else text).strip()


def _spell_out(page: str) -> str:
    """Superscripts, struck-out text, formulas and pictures become plain marks that no converter can lose."""

    def picture(tag: re.Match[str]) -> str:
        given = {name.lower(): "".join(values).strip() for name, *values in _ATTRIBUTE.findall(tag[0])}
        address, words = given.get("src", "").replace(" ", "%20"), " ".join(given.get("alt", "").split())
        return f" ![{words}]({GAP if address.startswith('data:') else address}) " if address else ""

    def raised(tag: re.Match[str]) -> str:
        mark, text = ("^", tag[1].strip()) if tag[1] else ("_", tag[2].strip())
        if text in ("st", "nd", "rd", "th", "®", "™") or text.startswith("["):
            return text
        return mark + (text if re.fullmatch(r"[-−+]?\w+", text) else f"({text})")

    def struck(tag: re.Match[str]) -> str:
        return _TEXT_NODE.sub(lambda node: node[1] or f"~~{node[0]}~~", _INLINE_TAG.sub("", tag[3]))

    page = _IMAGE_TAG.sub(picture, with_cells_repeated(with_formulas(page)))
    return _STRUCK.sub(struck, _RAISED.sub(raised, page))


def _markdown(page: str) -> str:
    from markdownify import markdownify  # slow to import, and most requests hold no HTML

    if page.count("<") <= _MAX_CONVERTED_TAGS:
        with suppress(RecursionError, ValueError, AssertionError):
            content = (_DOCUMENT.search(page, 0, 5000) and _main_content(page)) or _HIDDEN.sub("", page)
            return str(markdownify(content, strip=["a", "img", "b", "strong", "i", "em"], **_MARKDOWN_STYLE))
    return html.unescape(re.sub(r"<[a-zA-Z/!?][^<>]*>", "", _strip_tags(page))).replace("\x00", "\n")


def _main_content(page: str) -> str | None:
    """The page's HTML without its navigation, sidebars and footer."""
    import trafilatura

    tree = trafilatura.load_html(page)
    if tree is None:
        return None
    # The extractor takes only <code> for code, and gives all of it back as <pre>.
    for block in list(tree.iter("pre")):
        text = block.text_content()
        block.clear(keep_tail=True)
        block.append(block.makeelement("code"))
        block[0].text = text
    for inline in tree.xpath("//code[not(parent::pre)]"):
        inline.tag, inline.text = "span", f"`{inline.text_content()}`"
        del inline[:]
    content = trafilatura.extract(tree, fast=True, include_comments=False, output_format="html")
    return content and re.sub(r"(</?pre>)\s*\1", r"\1", content)


def _without_stray_html(text: str) -> str:
    pieces = _CODE.split(text)  # the odd pieces are code and comments, which stay as they are
    for i in range(0, len(pieces), 2):
        piece = _strip_tags(_spell_out(pieces[i])) if "<" in pieces[i] else pieces[i]
        pieces[i] = _ENTITY.sub(lambda entity: html.unescape(entity[0]), piece)
    # A break inside a table's row must not end the row.
    lines = "".join(pieces).split("\n")
    return "\n".join(line.replace("\x00", " " if line.lstrip().startswith("|") else "\n") for line in lines)


def _strip_tags(text: str) -> str:
    """Remove the tags. A block tag leaves a NUL, which the caller turns into a line break or a space."""
    text = re.sub(r"</t[dh]>", " | ", _HIDDEN.sub("", text))
    text = _HEADING_TAG.sub(lambda tag: f"\x00{'#' * int(tag[1])} ", text)
    return _INLINE_TAG.sub("", _BLOCK_TAG.sub("\x00", text))
