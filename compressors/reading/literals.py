"""Data out of text: JSON, JSON in a row, cut-off JSON, and what Python prints for lists, dicts and objects."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Callable
from typing import Any

import pydantic_core

_DECODER = json.JSONDecoder(strict=False)
BETWEEN_VALUES = r"[\s,]*+(?:[-=*]{3,}+\s*+)?"
_NEXT_VALUE = re.compile(rf"{BETWEEN_VALUES}(?=[\[{{])")
_REPR_TOKEN = re.compile(r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?|[\[\](){}]""")
_ENUM_REPR = re.compile(r"<[\w.]+: ('\w*'|\d+)>")
_PRINTED_DOCUMENT = re.compile(r"' metadata=(?=\{)")
_MAX_DEPTH = 60


class PlacedDict(dict[str, Any]):
    span: tuple[int, int]


class PlacedText(str):
    span: tuple[int, int]  # with its quotes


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
    data = text[start:].encode(errors="ignore")
    try:
        return pydantic_core.from_json(data, allow_partial="trailing-strings"), len(text)
    except ValueError:
        return None


def _python_repr(text: str, start: int) -> tuple[Any, int] | None:
    found = _expression(text, start)
    return found and (_plain(found[0], lambda _, value: value), found[1])


def placed(text: str, start: int, end: int) -> list[Any]:
    """The JSON or Python values in `text[start:end]`, in which each dict and string knows its place."""
    flat = re.sub(r"[^ -~]", " ", text[start:end])  # as one ASCII line, so that `ast` columns are offsets
    values, position = [], 0

    def place(node: ast.expr, value: Any) -> Any:
        span = start + position + node.col_offset, start + position + (node.end_col_offset or 0)
        result = PlacedDict(value) if isinstance(value, dict) else PlacedText(unquoted(text[slice(*span)]))
        result.span = span
        return result

    while found := _expression(flat, position):
        values.append(_plain(found[0], place))
        if not (more := _NEXT_VALUE.match(flat, found[1])):
            break
        position = more.end()
    return values


def unquoted(literal: str) -> str:
    try:
        return str(_DECODER.decode(literal))
    except ValueError:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
            return str(ast.literal_eval(literal))
    return ""


def _expression(text: str, start: int) -> tuple[ast.expr, int] | None:
    depth = 0
    for token in _REPR_TOKEN.finditer(text, start):
        depth += (token[0] in "[({") - (token[0] in "])}")
        if depth > _MAX_DEPTH:
            return None
        if depth <= 0:
            source = _ENUM_REPR.sub(lambda enum: enum[1].ljust(len(enum[0])), text[start : token.end()])
            try:
                with warnings.catch_warnings(action="ignore"):  # odd escapes in page text are not our concern
                    return ast.parse(source, mode="eval").body, token.end()
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return None
    return None


def _plain(node: ast.expr | None, place: Callable[[ast.expr, Any], Any]) -> Any:
    """Like `ast.literal_eval`, but `Document(page_content=...)` becomes a dict. Nothing is run."""
    match node:
        case ast.Constant(value=value):
            return place(node, value) if isinstance(value, str) else value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_plain(item, place) for item in items]
        case ast.Dict(keys=keys, values=values):
            return place(node, {str(_plain(k, place)): _plain(v, place) for k, v in zip(keys, values, strict=True)})
        case ast.Call(args=[only], keywords=[]):
            return _plain(only, place)
        case ast.Call(keywords=keywords):
            return place(node, {str(keyword.arg): _plain(keyword.value, place) for keyword in keywords})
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
