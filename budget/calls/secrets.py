"""What a recording may hold of a request.

Headers are never seen here, but a body can carry keys too: for a gateway, a data source or a remote MCP server. They
go by any name, so only what is known to be harmless is kept.
"""

import re
from typing import Any

from ..wire import Json

_CONVERSATION = ("messages", "input", "contents")
# What the model reads, how it is to answer, and whose call it is. Names are compared without case and underscores.
_OF_A_REQUEST = re.compile(
    r"model|system(?:instruction)?|instructions|prediction|functions?|functioncall|toolchoice|toolconfig"
    r"|responseformat|text|output(?:format|config)|generationconfig|safetysettings|thinking|reasoning(?:effort)?"
    r"|verbosity|modalities|audio|stop(?:sequences)?|logitbias|include|truncation|contextmanagement|compaction"
    r"|servicetier|speed|cachecontrol|promptcacheretention|anthropic(?:version|beta)|betas"
    r"|user|safetyidentifier|previousresponseid|conversation|thread|cachedcontent|previousinteractionid|agent"
)
_OF_A_TOOL = re.compile(
    r"name|description|function|custom|format|parameters|inputschema|inputexamples|functiondeclarations|cachecontrol"
    r"|serverlabel|serverdescription|allowedtools|(?:allowed|blocked)domains|searchcontextsize"
)
_ANYWHERE = re.compile(r"type|user(?:id)?")
_OF_OURS = re.compile(r"ranker|preset")
_ORIGIN = re.compile(r"(https?://)(?:[^/?#]*@)?([^/?#\s]+)\S*", re.I)
_ADDRESS = re.compile(r"(https?://)(?:[^/?#]*@)?([^?#\s]+)\S*", re.I)
_MEDIA = re.compile(r"(?:image|file|audio|video|document)(?:url|data)|source")
_LEFT_OUT = object()


def without_secrets(request: Json) -> Json:
    kept = _harmless(request, _OF_A_REQUEST)
    return kept | {key: _without_signed_links(request[key]) for key in _CONVERSATION if key in request}


def _plain(key: object) -> str:
    return str(key).replace("_", "").lower()


def _harmless(fields: Json, known: re.Pattern[str]) -> Json:
    """The known fields and the numbers beside them whole, and the outline of the others."""
    kept = {}
    for key, value in fields.items():
        if known.fullmatch(_plain(key)) or isinstance(value, int | float):
            kept[key] = value
        elif key == "tools":
            kept[key] = _tools(value)
        elif key == "prompt" and isinstance(value, dict):  # a stored one, whose variables may be anything
            kept[key] = {name: value[name] for name in ("id", "version") if name in value}
        elif key == "ctxbudget" and isinstance(value, dict):
            kept[key] = _harmless(value, _OF_OURS)
        elif key not in _CONVERSATION and (outline := _outline(key, value)) is not _LEFT_OUT:
            kept[key] = outline
    return kept


def _tools(tools: object) -> object:
    if isinstance(tools, list):
        return list(map(_tools, tools))
    return _harmless(tools, _OF_A_TOOL) if isinstance(tools, dict) else None


def _outline(key: object, value: Any) -> Any:
    """Its switches, its types, and the hosts that it names. A server's path or query may be its password."""
    if isinstance(value, dict):
        return {name: kept for name, inner in value.items() if (kept := _outline(name, inner)) is not _LEFT_OUT}
    if isinstance(value, list):
        return [kept for item in value if (kept := _outline(key, item)) is not _LEFT_OUT] or _LEFT_OUT
    if isinstance(value, str) and (origin := _ORIGIN.fullmatch(value)):
        return origin.expand(r"\1\2/")
    is_named = isinstance(value, str | int) and _ANYWHERE.fullmatch(_plain(key))
    return value if is_named or value is None or isinstance(value, bool) else _LEFT_OUT


def _without_signed_links(value: Any, is_media: bool = False) -> Any:
    """A part of the conversation, but for the tools that it defines and the queries that open its pictures or files."""
    if isinstance(value, list):
        return [_without_signed_links(item, is_media) for item in value]
    if not isinstance(value, dict):
        address = _ADDRESS.fullmatch(value) if is_media and isinstance(value, str) else None
        return address.expand(r"\1\2") if address else value
    kept = {}
    for key, inner in value.items():
        if key in ("input", "args", "response"):  # a tool's own data, which the model reads as text
            kept[key] = inner
        elif key in ("tools", "tool") and isinstance(inner, list | dict):
            kept[key] = _tools(inner)
        else:
            is_cited = key == "source" and isinstance(inner, str)
            kept[key] = _without_signed_links(inner, is_media or (bool(_MEDIA.fullmatch(_plain(key))) and not is_cited))
    return kept
