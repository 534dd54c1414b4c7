"""Data out of text: JSON, JSON in a row, cut-off JSON, and what Python prints for lists, dicts and objects."""

import ast
import json
import re
import warnings
from typing import Any

import pydantic_core

_DECODER = json.JSONDecoder(strict=False)
_NEXT_VALUE = re.compile(r"[\s,]*(?=[\[{])")
_REPR_TOKEN = re.compile(r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?|[\[\](){}]""")
_ENUM_REPR = re.compile(r"<[\w.]+: ('\w*'|\d+)>")
_PRINTED_DOCUMENT = re.compile(r"' metadata=(?=\{)")
_MAX_DEPTH = 60


def parse(text: str, start: int = 0) -> tuple[Any, int] | None:
    """The value that begins at `start`, and where it ends."""
    if text.startswith("page_content='", start):
        return _printed_documents(text, start)
    return _json_values(text, start) or _python_repr(text, start) or _cut_off_json(text, start)


def _json_values(text: str, start: int) -> tuple[Any, int] | None:
    values, end = [], start
    while True:
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            break
        values.append(value)
        if not (more := _NEXT_VALUE.match(text, end)):
            break
        start = more.end()
    return (values[0] if len(values) == 1 else values, end) if values else None


def _cut_off_json(text: str, start: int) -> tuple[Any, int] | None:
    try:
        return pydantic_core.from_json(text[start:].encode(errors="ignore"), allow_partial="trailing-strings"), len(
            text
        )
    except ValueError:
        return None


def _python_repr(text: str, start: int) -> tuple[Any, int] | None:
    depth = 0
    for token in _REPR_TOKEN.finditer(text, start):
        depth += (token[0] in "[({") - (token[0] in "])}")
        if depth > _MAX_DEPTH:
            return None
        if depth <= 0:
            try:
                with warnings.catch_warnings(action="ignore"):  # odd escapes in page text are not our concern
                    tree = ast.parse(_ENUM_REPR.sub(r"\1", text[start : token.end()]), mode="eval")
                return _plain(tree.body), token.end()
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return None
    return None


def _plain(node: ast.expr | None) -> Any:
    """Like `ast.literal_eval`, but `Document(page_content=...)` becomes a dict. Nothing is run."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_plain(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_plain(key)): _plain(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(args=[only], keywords=[]):
            return _plain(only)
        case ast.Call(keywords=keywords):
            return {str(keyword.arg): _plain(keyword.value) for keyword in keywords}
    return None


def _printed_documents(text: str, start: int) -> tuple[Any, int] | None:
    """`str()` of LangChain Documents, which leaves quotes in the text unescaped."""
    documents, end = [], start
    for piece in text[start:].split("page_content='")[1:]:
        end = start = start + len("page_content='")
        divider = _PRINTED_DOCUMENT.search(piece)
        if divider and (metadata := _python_repr(piece, divider.end())):
            documents.append({"page_content": piece[: divider.start()], "metadata": metadata[0]})
            end += metadata[1]
        else:
            length = piece.rfind("'") + 1 or len(piece)
            documents.append({"page_content": piece[:length].removesuffix("'")})
            end += length
        start += len(piece)
    return documents, end
