"""Bytes as text. chardet chooses the encoding."""

# Windows-1252 is left out: it would be chosen for a third of the GBK files that hold only a word of Chinese.
_OF_FILES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030")
_NEVER = ("utf-7", "hz")  # plain ASCII can look like these


def encoding_of(data: bytes, *, strict: bool = False) -> str:
    """The name of a codec; UTF-8 where nothing fits."""
    import chardet

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME,
        max_bytes=len(data) + 1,
        prefer_superset=True,
        compat_names=False,
        include_encodings=_OF_FILES if strict else None,
        exclude_encodings=_NEVER,
        no_match_encoding="utf-8",
    )
    return found["encoding"] or "utf-8"


def decode(data: bytes, *, strict: bool = False) -> str:
    """A page may be in any encoding, and what cannot be read of it becomes U+FFFD.

    `strict` is for files, where a wrong guess does harm: anything but Unicode or GBK raises UnicodeDecodeError.
    """
    return data.decode(encoding_of(data, strict=strict), "strict" if strict else "replace")
