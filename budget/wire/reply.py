"""A provider's reply in no provider's format, as much of it as has been heard."""

import json
import math
from dataclasses import dataclass, field
from typing import Literal

from ctxbudget.compressors.reading.calls import ToolCall

from .fields import Json

# An "opening" comes before any output, so an error may still follow it. A "usage" event holds nothing else.
Event = Literal["opening", "ping", "output", "usage", "error"]

UNFINISHED = ("queued", "in_progress")

_BYTES_A_TOKEN = 4
_TRAFFIC = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}  # Vertex names the tier only in this way


def tier_of(holder: Json) -> dict[str, str]:
    """The keys of a request, a reply or its usage that change the price."""
    tier = holder.get("service_tier") or holder.get("serviceTier") or _TRAFFIC.get(str(holder.get("trafficType")))
    named = {"service_tier": tier, "speed": holder.get("speed")}
    return {key: value.lower() for key, value in named.items() if isinstance(value, str)}


@dataclass
class Reply:
    usage: Json = field(default_factory=dict)  # in the provider's own fields
    is_final: bool = False  # whether that is the last word, and not the figure of a stream so far
    id: str = ""
    model: str = ""
    tier: dict[str, str] = field(default_factory=dict)
    output_estimate: int = 0  # tokens
    stored: set[str] = field(default_factory=set)  # the paths of what the provider keeps of it, or made for it
    # What tells apart each search that the provider ran, where its usage does not count them.
    web_searches: set[str] = field(default_factory=set)
    file_searches: set[str] = field(default_factory=set)
    continuation: str = ""  # the token with which a long answer goes on in another request
    _ids: dict[str, str] = field(default_factory=dict)  # of the calls
    _text: list[str] = field(default_factory=list)
    _calls: dict[str, list[str]] = field(default_factory=dict)  # the name of each, then the pieces of its arguments

    def note(self, holder: object, usage_key: str = "usage", model_key: str = "model") -> None:
        """The id, model, tier and usage, if `holder` has them. A stream's figures are cumulative."""
        if isinstance(holder, dict):
            self.model = holder[model_key] if isinstance(holder.get(model_key), str) else self.model
            self.id = holder["id"] if isinstance(holder.get("id"), str) else self.id
            self.tier |= tier_of(holder)
            if isinstance(usage := holder.get(usage_key), dict):
                self.usage |= {key: value for key, value in usage.items() if value}
                self.tier, self.is_final = self.tier | tier_of(usage), True

    def think(self, text: object) -> str:
        """Count output that is billed. Returns it, if it is text."""
        text = text if isinstance(text, str) else ""
        self.output_estimate += math.ceil(len(text.encode(errors="ignore")) / _BYTES_A_TOKEN)
        return text

    def say(self, text: object) -> None:
        self._text.append(self.think(text))

    def call(self, key: object, name: object, arguments: object, call_id: object = None) -> None:
        """A call of a tool, or the next piece of the one with this key."""
        pieces = self._calls.setdefault(repr(key), [""])
        self._ids |= {repr(key): call_id} if isinstance(call_id, str) else {}
        pieces[0] = pieces[0] or self.think(name)
        is_data = arguments and not isinstance(arguments, str)
        pieces.append(self.think(json.dumps(arguments, ensure_ascii=False, default=str) if is_data else arguments))

    def calls_by_id(self) -> dict[str, ToolCall]:
        named = ((call_id, self._calls[key]) for key, call_id in self._ids.items())
        return {call_id: ToolCall(call_id, name, "".join(pieces)) for call_id, (name, *pieces) in named}

    def said(self) -> Json:
        calls = [{"name": name, "arguments": "".join(pieces)} for name, *pieces in self._calls.values()]
        return {"id": self.id, "text": "".join(self._text), "calls": calls}
