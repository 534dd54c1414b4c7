"""Gemini's generateContent. Its keys may be in camel case or in snake case, and its model is named in the path."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.history.turns import Message, Role, Text

from ..counting.meter import Meter
from ..counting.prices import Usage
from ..errors import InvalidRequest
from .base import PREAMBLE, Conversation, Wire, attachment
from .fields import Json, Path, amount, at, dicts, expect, is_pinned, objects, output_limit, place, whole_number
from .reply import Event, Reply

_ROLES: dict[str, Role] = {"user": "user", "model": "assistant", "function": "tool", "tool": "tool"}
_PASSING = ("functionCall", "executableCode", "codeExecutionResult", "toolCall", "toolResponse", "thoughtSignature")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
}


class Gemini(Wire):
    name = "gemini"
    provider = "gemini"
    key = "contents"
    continuation_key = "continuationToken"
    route = re.compile(r"(?P<model>[^/:]+):(?:stream)?generatecontent(?=$|\?)", re.I)

    def recognises(self, request: Json) -> bool:
        return "contents" in request and "messages" not in request

    def tool(self, named: dict[str, str], parameters: Json) -> Json:
        return {"functionDeclarations": [{**named, "parameters": parameters}]}

    def tool_names(self, request: Json) -> set[str]:
        return {str(function.get("name")) for function in _functions(request)}

    def takes_tool(self, request: Json) -> bool:
        config = _config(request)
        is_text = _get(config, "responseMimeType") in (None, "text/plain") and all(
            str(modality).upper().endswith("TEXT") for modality in _get(config, "responseModalities") or ()
        )
        is_free = _mode(request) in ("AUTO", "NONE", "MODE_UNSPECIFIED") and self.choices(request) == 1
        return is_text and is_free and not _get(request, "cachedContent")

    def may_call(self, request: Json) -> bool:
        return _mode(request) != "NONE"

    def tools_with(self, request: Json, tool: Json) -> list[Json]:
        """Vertex takes only one list of functions."""
        tools = [given for _, given in _listed(request, "tools")]
        for index, given in enumerate(tools):
            for key in given.keys() & set(_DECLARATIONS):
                functions = [function for _, function in _listed(given, key)] + tool["functionDeclarations"]
                return [*tools[:index], given | {key: functions}, *tools[index + 1 :]]
        return [*tools, tool]

    def appended(self, request: Json, text: str, blocks: list[Json]) -> Json:
        return super().appended(
            request | {"contents": [item for _, item in _listed(request, "contents")]}, text, blocks
        )

    def _extended(self, item: Json, text: str, blocks: list[Json]) -> list[Json]:
        parts = [part for _, part in _listed(item, "parts")]
        for key in (key for part in parts[-1:] for key in part if key in _spellings("functionResponse")):
            response = parts[-1][key].get("response") or {}
            response = (response if isinstance(response, dict) else {"output": response}) | {"recalled": text}
            result = item | {"parts": [*parts[:-1], parts[-1] | {key: parts[-1][key] | {"response": response}}]}
            return [result, {"role": "user", "parts": blocks}] if blocks else [result]
        return [item | {"parts": [*parts, {"text": text}, *blocks]}]

    def addressed(self, path: str, request: Json) -> tuple[str, Json]:
        if (named := self.route.search(path)) and named["model"].lower() != str(request["model"]).lower():
            path = path[: named.start()] + request["model"].removeprefix("models/") + path[named.end("model") :]
        return path, {key: value for key, value in request.items() if key != "model"}

    def choices(self, request: Json) -> int:
        return max(1, *(whole_number(_config(request), key) or 1 for key in _spellings("candidateCount")))

    def user(self, request: Json) -> str | None:
        return super().user({"user": at(request, "labels", "user")})

    def fill(self, conversation: Conversation, request: Json, meter: Meter) -> None:
        if not request.get("contents"):
            raise InvalidRequest("contents is empty")
        config = _config(request)
        shape = _get(config, "responseSchema") or _get(config, "responseJsonSchema")
        conversation.tool_tokens = meter.tools(_functions(request)) + meter.response_format(shape)
        conversation.output_tokens = output_limit(config, *_spellings("maxOutputTokens"))
        if _get(request, "cachedContent"):
            meter.estimated.add("what the server holds")
        for path, item in _listed(request, "systemInstruction"):
            conversation.messages.append(system := Message("system", PREAMBLE))
            self._read_parts(system, item, path, [], meter)
        waiting: list[ToolCall] = []
        last: Message | None = None
        for index, (path, item) in enumerate(_listed(request, "contents")):
            if (role := str(item.get("role") or "user").lower()) not in _ROLES:
                raise InvalidRequest(f"{place((*path, 'role'))} must be user or model, not {role!r}")
            message = Message(_ROLES[role], index, fixed_tokens=meter.family.message, pinned=is_pinned(item, path))
            open_calls = len(waiting)
            self._read_parts(message, item, path, waiting, meter)
            is_orphan = message.role == "tool" and len(waiting) == open_calls and not (last and last.role == "tool")
            if role == "model":  # a streamed reply is stored as one message for each piece
                message.continues = bool(last and last.role == "assistant")
                waiting = waiting * message.continues + message.calls
            is_orphan &= not any(text.spoken for text in message.texts) and not _get(request, "cachedContent")
            (conversation.orphans if is_orphan else conversation.messages).append(message)
            last = last if is_orphan else message

    def _read_parts(self, message: Message, item: Json, path: Path, waiting: list[ToolCall], meter: Meter) -> None:
        results: list[Text] = []
        for part_path, part in _listed(item, "parts", path):
            message.fixed_tokens += meter.signature(_get(part, "thoughtSignature"))
            if isinstance(call := _get(part, "functionCall"), dict):
                arguments = json.dumps(call.get("args") or {}, ensure_ascii=False, default=str)
                key = str(call.get("id") or f"{message.index}.{len(message.calls)}")
                message.calls.append(made := ToolCall(key, str(call.get("name")), arguments))
                message.fixed_tokens += meter.call(made.name, made.arguments, len(message.calls))
            elif result := next(_listed(part, "functionResponse", part_path), None):
                results.append(_result(*result, waiting, meter))
                message.fixed_tokens += sum(_media_tokens(inner, meter) for inner in dicts(result[1].get("parts")))
            elif part.get("thought"):
                message.fixed_tokens += meter.text(str(part.get("text") or ""))
            elif part.get("text") is not None:
                words = expect(part["text"], str, (*part_path, "text"))
                locked = "it is signed" if _get(part, "thoughtSignature") else ""
                message.texts.append(Text(words, (*part_path, "text"), tokens=meter.text(words), locked=locked))
            elif tokens := _media_tokens(part, meter):
                message.fixed_tokens += tokens
                message.attachments.append(attachment(_medium(part), part, tokens))
            else:
                message.fixed_tokens += meter.data(part)
                message.unknown |= not any(_get(part, kind) for kind in _PASSING)
        if results:
            for text in message.texts:
                text.spoken, text.locked = True, "the user's own words"
            message.role, message.texts = "tool", results + message.texts

    def put(self, holder: Any, path: Path, text: str) -> None:
        """A function's response must stay an object."""
        value: object = text
        if path[-1] == "response" and not isinstance(holder.get("response"), str):
            with suppress(ValueError, RecursionError):
                value = json.loads(text)
            value = value if isinstance(value, dict) else {"output": text}
        holder[path[-1]] = value

    def prepend(self, item: Json, text: str) -> None:
        item["parts"] = [{"text": text}, *(part for _, part in _listed(item, "parts"))]

    def hear(self, reply: Reply, data: Json) -> Event:
        if data.get("error"):
            return "error"
        was_final, candidates = reply.is_final, dicts(data.get("candidates"))
        reply.note(data, "usageMetadata", "modelVersion")
        is_last = any(candidate.get("finishReason") for candidate in candidates) or not candidates
        reply.is_final = was_final or (is_last and bool(reply.usage))  # every piece of a stream has the usage so far
        for candidate in candidates:
            reply.continuation = str(candidate.get("continuationToken") or reply.continuation)
            queries = at(candidate, "groundingMetadata", "webSearchQueries")
            reply.web_searches.update(map(str, filter(None, queries if isinstance(queries, list) else ())))
        for part in (part for candidate in candidates for part in dicts(at(candidate, "content", "parts"))):
            (reply.think if part.get("thought") else reply.say)(part.get("text"))
            if call := part.get("functionCall"):
                reply.call(reply.output_estimate, at(call, "name"), at(call, "args"))
        return "output"

    def usage(self, reported: Json) -> Usage:
        def of(key: str, modality: str) -> int:
            return sum(
                amount(detail, "tokenCount")
                for detail in dicts(reported.get(key))
                if detail.get("modality") == modality
            )

        return Usage(
            amount(reported, "promptTokenCount") + amount(reported, "toolUsePromptTokenCount"),
            amount(reported, "candidatesTokenCount") + amount(reported, "thoughtsTokenCount"),
            amount(reported, "cachedContentTokenCount"),
            audio_input_tokens=of("promptTokensDetails", "AUDIO"),
            audio_output_tokens=of("candidatesTokensDetails", "AUDIO"),
            image_output_tokens=of("candidatesTokensDetails", "IMAGE"),
            video_output_tokens=of("candidatesTokensDetails", "VIDEO"),
        )

    def error(self, status: int, code: str, message: str) -> Json:
        name = _STATUSES.get(status, "UNAVAILABLE" if status > 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": message, "status": name}}


def _spellings(key: str) -> tuple[str, str]:
    return key, re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)


def _get(holder: Json, key: str) -> Any:
    return next(filter(None, map(holder.get, _spellings(key))), None)


def _listed(holder: Json, key: str, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """The objects under a key, each with its place. The server takes a single object in place of a list."""
    for name in dict.fromkeys(_spellings(key)):
        if isinstance(value := holder.get(name), dict):
            yield (*path, name), value
        else:
            yield from objects(value, (*path, name))


def _config(request: Json) -> Json:
    return {key: value for _, config in _listed(request, "generationConfig") for key, value in config.items()}


def _mode(request: Json) -> str:
    configs = (
        inner for _, config in _listed(request, "toolConfig") for inner in _listed(config, "functionCallingConfig")
    )
    mode = next((config.get("mode") for _, config in configs), None) or "AUTO"
    return str(getattr(mode, "value", mode)).upper()


def _functions(request: Json) -> list[Json]:
    """With an entry for each tool that the provider runs."""
    functions: list[Json] = []
    for path, tool in _listed(request, "tools"):
        functions += [function for _, function in _listed(tool, "functionDeclarations", path)]
        functions += [{"type": key} for key in tool if key not in _DECLARATIONS]
    return functions


def _result(path: Path, result: Json, waiting: list[ToolCall], meter: Meter) -> Text:
    """It answers the call with its id, or else the first call of its function that is still waiting."""
    name, response = str(result.get("name")), result.get("response") or {}
    matches = [call for call in waiting if call.id == result.get("id")] or [
        call for call in waiting if call.name == name
    ]
    call = waiting.pop(waiting.index(matches[0])) if matches else ToolCall(str(result.get("id")), name, "")
    path = (*path, "response")
    if isinstance(response, dict) and [type(value) for value in response.values()] == [str]:
        ((key, response),) = response.items()
        path = (*path, key)
    text = response if isinstance(response, str) else json.dumps(response, ensure_ascii=False, default=str)
    return Text(text, path, call, meter.text(text))


def _medium(part: Json) -> str:
    return str(_get(_get(part, "inlineData") or _get(part, "fileData"), "mimeType")).partition("/")[0]


def _media_tokens(part: Json, meter: Meter) -> int:
    if not isinstance(media := _get(part, "inlineData") or _get(part, "fileData"), dict):
        return 0
    kind, data = _medium(part), str(media.get("data") or "")
    url = f"data:{kind}/any;base64,{data.translate(str.maketrans('-_', '+/'))}"  # the SDK sends URL-safe base64
    return meter.block({"type": kind if kind in ("image", "audio", "video") else "file", "url": url})
