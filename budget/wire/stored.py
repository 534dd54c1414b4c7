"""The things that a provider stores, such as responses and files. Each is named by its path, as in "/files/file-1"."""

import re
from collections.abc import Iterator

from .fields import Json, at, dicts

# By the key that holds the id, without case and underscores.
_FOLDERS = {
    "previousresponseid": "responses",
    "previousinteractionid": "interactions",
    "environment": "environments",
    "environmentid": "environments",
    "previousmessageid": "messages",
    "conversation": "conversations",
    "fileid": "files",
    "fileids": "files",
    "vectorstoreids": "vector_stores",
    "container": "containers",
    "containerid": "containers",
    "cachedcontent": "cachedContents",
    "filesearchstorenames": "fileSearchStores",
}
_GEMINI_FILE = re.compile(r"(?:https://generativelanguage\.googleapis\.com/[^/]+/)?files/([^/?#]+).*", re.I)
# An app's or a tool's own data, in which any key may stand, and the sources that an answer cites.
_NOT_REFERENCES = re.compile(
    r"args|arguments|response|metadata|labels|variables|parameters\w*|\w*schema|inputexamples|annotations|citations|results"
)
_PAYLOADS = ("call_id", "encrypted_content", "content", "result", "action", "code", "arguments")


def named_in(request: Json) -> set[str]:
    """What the provider would read for this request."""
    # An item of Responses with nothing but an id stands for the stored item.
    bare = (item for item in dicts(request.get("input")) if "id" in item and _is_bare(item))
    content = request.get("input") if isinstance(request.get("input"), dict) else None  # one block, for Interactions
    return {*_paths([request, content]), *(f"/responses/{item['id']}" for item in bare)}


def made_in(output: object) -> set[str]:
    """What a part of a reply hands to its caller. It must be the model's output, and no echo of the request."""
    return set(_paths(output))


def _is_bare(item: Json) -> bool:
    kind = str(item.get("type") or "item_reference")
    is_stored = kind == "reasoning" or kind.endswith("_call")
    return (kind == "item_reference" and "role" not in item) or (is_stored and not any(map(item.get, _PAYLOADS)))


def _paths(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        holder = waiting.pop()
        waiting += holder if isinstance(holder, list) else []
        for name, inner in holder.items() if isinstance(holder, dict) else ():
            key = str(name).replace("_", "").lower()
            if _NOT_REFERENCES.fullmatch(key) or (key == "input" and isinstance(inner, dict)):
                continue
            waiting.append(inner)
            if key in ("fileuri", "uri") and (file := _GEMINI_FILE.fullmatch(str(inner))):
                yield f"/files/{file[1]}"
            elif key == "audio" and (spoken := at(inner, "id")):
                yield f"/audio/{spoken}"
            elif folder := _FOLDERS.get(key):
                ids = inner if isinstance(inner, list) else [at(inner, "id") or inner]
                yield from (f"/{folder}/{one.removeprefix(f'{folder}/')}" for one in ids if _is_id(one))


def _is_id(value: object) -> bool:
    return isinstance(value, str) and value not in ("", "auto", "remote") and not value.startswith(("data:", "http"))
