"""From markup and junk to the text that a person would read."""

import html
import re

from .sources import Source

_DOCUMENT = re.compile(r"<(?:!doctype html|html|head|body)[\s>]", re.I)
_BLOCK_NAMES = "p|div|br|li|ul|ol|tr|table|h[1-6]|article|section|nav|header|footer|main|aside|blockquote|pre|form"
_BLOCK_TAG = re.compile(rf"</?(?:{_BLOCK_NAMES})(?:\s[^<>]{{0,2000}})?/?>", re.I)
_INLINE_TAG = re.compile(
    r"</?(?:a|b|i|u|em|strong|span|mark|font|img|sup|sub|small|code|td|th|tbody|thead|meta|link|input|button|label"
    r"|figure|figcaption|iframe|html|head|body|title|hr|time|svg|path|!doctype)(?:\s[^<>]{0,2000})?/?>",
    re.I,
)
_HIDDEN = re.compile(r"<(script|style|noscript|svg|template)[\s>].*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)", re.I | re.S)
_CODE = re.compile(r"(```.*?(?:```|\Z)|`[^`\n]{1,200}`)", re.S)
_TITLE = re.compile(r"<title[^<>]{0,200}>([^<]{1,500})<", re.I)
_CANONICAL = re.compile(r"<(?:link|meta)\s[^<>]{0,500}(?:rel=.?canonical|og:url)[^<>]{0,500}>", re.I)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[\da-fA-F]{1,6}|[a-zA-Z]{2,8});")
_IMAGE = re.compile(r"!\[[^\[\]\n]{0,300}\]\([^()\s]*+(?: \"[^\"\n]{0,300}\")?\)|data:[\w/+.-]{1,40};base64,[\w+/=]+")
_CONTROLS = bytes([*range(9), 11, 12, *range(14, 32), 127])
URL = re.compile(r"https?://[^\s<>\"'`\u3000-\u303f\uff00-\uffef]+")

_MAX_EXTRACTED_TAGS = 40_000  # the extractor's time grows faster than the page


def is_html(text: str) -> bool:
    if not text[:2000].lstrip("\ufeff \t\r\n").startswith("<"):
        return False
    return bool(_DOCUMENT.search(text, 0, 5000)) or len(_BLOCK_TAG.findall(text, 0, 20_000)) >= 4


def read_page(text: str, url: str = "") -> Source:
    """A fetched page as a source: its main text, and its title and address where the markup gives them."""
    if not is_html(text):
        return Source(clean(text), url=url)
    title = _TITLE.search(text)
    if not url and (tag := _CANONICAL.search(text)) and (address := URL.search(tag[0])):
        url = address[0]
    return Source(clean(text), clean(title[1]) if title else "", url)


def clean(text: str) -> str:
    """Text without markup, inline images or undecodable bytes. Plain text comes back as it is."""
    text = text.encode(errors="ignore").translate(None, _CONTROLS).decode().replace("\ufeff", "").replace("\ufffd", "")
    if is_html(text):
        text = _main_text(text)
    elif "<" in text:
        # Odd pieces are code, where tags are the subject.
        text = "".join(piece if i % 2 else _strip_tags(piece) for i, piece in enumerate(_CODE.split(text)))
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if "![" in text or ";base64," in text:
        text = _IMAGE.sub("", text)
    return text.strip()


def _main_text(page: str) -> str:
    import trafilatura  # slow to import, and most requests hold no HTML

    text = None
    if _DOCUMENT.search(page, 0, 5000) and page.count("<") <= _MAX_EXTRACTED_TAGS:
        try:
            text = trafilatura.extract(page, fast=True, include_comments=False)
        except (RecursionError, ValueError):
            text = None
    return text or re.sub(r"<[a-zA-Z/!?][^<>]*>", "", _strip_tags(page))


def _strip_tags(text: str) -> str:
    text = re.sub(r"</t[dh]>", " | ", _HIDDEN.sub("", text))
    return _INLINE_TAG.sub("", _BLOCK_TAG.sub("\n", text))
