"""Bytes as text."""

import re

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Windows-1252 is left out: it would be chosen for a third of the GBK files that hold only a word of Chinese.
_OF_FILES = (*_UNICODE, "gb18030")
_RUN = re.compile(rb"[A-Za-z\x80-\xff]+")
# In small letters, as in "Größe" and "don’t", or in capitals, as in "AÇÃO". It may stand in French quotation marks.
_WESTERN_WORD = re.compile(
    rb"\xab?(?:(?:[A-Z]|[\xc0-\xde](?=.*[a-z]))?[a-z\xdf-\xff]+(?:\x92[a-z]+)?|[A-Z][A-Z\xc0-\xde]*[A-Z])\xbb?"
)
_PRIVATE_USE = re.compile("[\ue000-\uf8ff]")  # what much of Big5 becomes


class AmbiguousEncoding(UnicodeError):
    """The bytes are valid GBK, but are as likely to be in another code page, such as Windows-1252."""


def encoding_of(data: bytes) -> str:
    """The name of a codec; UTF-8 where nothing fits."""
    import chardet

    found = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        prefer_superset=False,
        compat_names=False,
        include_encodings=_OF_FILES,
        no_match_encoding="utf-8",
    )
    return found["encoding"] or "utf-8"


def decode_file(data: bytes) -> str:
    """A wrong guess would do harm, so anything but Unicode or GBK raises UnicodeError."""
    text = data.decode(encoding := encoding_of(data))
    if encoding == "gb18030" and (_PRIVATE_USE.search(text) or _spells_words(data)):
        raise AmbiguousEncoding
    return text


def decode_page(data: bytes, content_type: str | None = None) -> str:
    """As a browser does: by its byte-order mark, its header or its meta tag, and only then by a guess."""
    from w3lib.encoding import html_to_unicode

    return html_to_unicode(content_type, data)[1]


def _spells_words(data: bytes) -> bool:
    """Whether every byte beyond ASCII stands in what Windows-1252 shows as a word. Chinese hardly ever does."""
    return all(_WESTERN_WORD.fullmatch(run) for run in _RUN.findall(data) if not run.isascii())
