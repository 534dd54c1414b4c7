"""`expand`: give back what a fit left out. It is found in the uncut request, so nothing has to be stored."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.compressors import marks
from ctxbudget.compressors.documents import Document, normal_url
from ctxbudget.compressors.finding import Finder, Found
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading.screening import DUPLICATE
from ctxbudget.history import notes
from ctxbudget.history.turns import Attachment

from .errors import CannotFit
from .fitting import fit_reading
from .kit import EXPAND, EXPANSION_TOKENS, Kit
from .plan.labels import label
from .plan.record import Record
from .reading import Reading, read
from .settings import Budget
from .wire import wire_named

# Every word of these is paid for in each request, and a change to one empties the users' prompt caches.
_DESCRIPTION = (
    "Parts of this conversation may be left out, at … and where it says so. "
    "If a fact or the rest of a list may be there, get it with this before you answer."
)
_PARAMETERS = {
    "about": ("string", "What to look for. A heading or words of an excerpt bring the text there."),
    "result": ("integer", "Read on in this result,"),
    "url": ("string", "or this page,"),
    "turn": ("integer", "or this earlier turn."),
}

_MAX_ABOUT_CHARS = 1000
_FRAME_TOKENS = 60
_NOTHING_MORE = "Nothing more was left out on that. Answer from what you have."


@dataclass(frozen=True)
class Wanted:
    about: str = ""
    result: str = ""
    url: str = ""
    turn: str = ""

    @staticmethod
    def of(arguments: object) -> "Wanted | None":
        """None if they cannot be read. Words under a key of the model's own invention count as the subject."""
        try:
            given = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            return None
        if not isinstance(given, Mapping):
            return None
        about, result, url, turn = (_as_text(given.get(name)) for name in _PARAMETERS)
        others = " ".join(_as_text(value) for key, value in given.items() if key not in _PARAMETERS)
        return Wanted((about or others).strip(), result.strip("[]"), url, turn.strip("[]"))

    def names(self, document: Document) -> bool:
        has_url = bool(self.url and document.url) and normal_url(document.url) == normal_url(self.url)
        return has_url or (bool(self.result) and document.number == self.result)

    @property
    def named(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}


@dataclass(frozen=True)
class Recalled:
    """The reply to one call of the tool."""

    pieces: Sequence[Piece] = ()
    remark: str = ""  # ours: that there is more, that there is nothing, or what was wrong with the call
    turn: int = 0  # the current one
    attachments: Sequence[Attachment] = ()

    def text(self, about: str = marks.REFERENCE) -> str:
        return notes.expansion(self.pieces, self.turn, about, self.remark)


class LeftOut:
    """All that may be sent of a request, and what the model has of it so far."""

    def __init__(self, pieces: Sequence[Piece], kit: Kit, question: str, turn: int) -> None:
        self._kit, self._question, self._turn = kit, question, turn
        self.pieces = [piece for piece in pieces if piece.document.refused in ("", DUPLICATE)]
        self._in_sight = [piece.sent for piece in pieces]
        self._attachments: dict[int, Sequence[Attachment]] = {}

    @staticmethod
    def of(record: Record, kit: Kit) -> "LeftOut":
        sources = record.sources
        left_out = LeftOut(record.pieces(), kit, sources.turn.task.text, sources.turn.number)
        left_out._attachments = {m.index: m.attachments for m in sources.messages if m.index not in record.edits.texts}
        for message in sources.messages:  # the replies to calls that the app answered itself
            for text in record.edits.texts.get(message.index, ()) if message.role == "tool" else ():
                left_out.mark_sent(text)
        return left_out

    def mark_sent(self, reply: str) -> None:
        """What an earlier reply of the tool holds is not given again."""
        for entry in notes.read(reply):
            text = marks.unescape(entry.document.text)
            self._in_sight.append(text)
            for i, piece in enumerate(self.pieces):
                is_of_piece = text.startswith(marks.header(piece.document)) or not piece.is_result
                if (
                    piece.owner == entry.owner
                    and (piece.turn or self._turn) == (entry.turn or self._turn)
                    and is_of_piece
                ):
                    self.pieces[i] = replace(piece, spans=piece.spans + piece.shown_in(text).spans)

    def find(self, wanted: Wanted | None, tokens: int = EXPANSION_TOKENS) -> Recalled:
        """The model wrote the arguments, so a mistake in them is answered with text that it can act on."""
        if wanted is None:
            return Recalled(remark="The arguments must be a JSON object with about, result, url or turn.")
        is_one_source = bool(wanted.url or wanted.result or wanted.turn)
        if not (pieces := self._named(wanted)):
            if is_one_source and wanted.about:
                return self.find(Wanted(wanted.about), tokens)
            unknown = f"Nothing has that url, result or turn. The turns run from 1 to {self._turn}."
            return Recalled(remark=unknown if is_one_source else _NOTHING_MORE)
        found = self._in(pieces, wanted.about or ("" if is_one_source else self._question), is_one_source, tokens)
        turns = {piece.turn for piece in found.pieces if piece.is_attachment}
        attached = [one for p in pieces if p.is_attachment and p.turn in turns for one in self._attachments[p.message]]
        more = "There is more of it. Ask again to read on." * found.goes_on
        return Recalled(found.pieces, more if found.pieces or more else _NOTHING_MORE, self._turn, attached)

    def _in(self, pieces: list[Piece], about: str, is_one_source: bool, tokens: int) -> Found:
        kit = self._kit
        finder = Finder(pieces, kit.scorer, kit.count, tokens - _FRAME_TOKENS, lambda p: kit.count(notes.label(p)) + 3)
        found = finder.search(about, "\n".join(self._in_sight), is_one_source) if about else None
        return found if found and (found.pieces or not is_one_source) else finder.read_on()

    def _named(self, wanted: Wanted) -> list[Piece]:
        """The pieces of the source that is named, or else all of which something is missing."""
        of_turn = [piece for piece in self.pieces if str(piece.turn) == wanted.turn]
        for source in (Wanted(url=wanted.url), Wanted(result=wanted.result)):
            for pieces in (of_turn, self.pieces):
                if results := [piece for piece in pieces if piece.is_result and source.names(piece.document)]:
                    return self._of_one_page(results, wanted.about)
        if wanted.url or wanted.result:
            return []
        pieces = sorted(of_turn, key=lambda piece: piece.owner == "tool") if wanted.turn else self.pieces
        return [p for p in pieces if wanted.turn or (p.sent != p.document.text and not p.document.refused)]

    def _of_one_page(self, results: list[Piece], about: str) -> list[Piece]:
        """Each search has a result with this number. It is the one most about the subject, or else the newest."""
        meant = max(reversed(results), key=lambda piece: piece.message)
        if about and any(piece.message != meant.message for piece in results):
            match = self._kit.scorer.rank(Question(about), [piece.document for piece in results]).match.tolist()
            meant = max(zip(match, range(len(results)), results, strict=True))[2]
        # A page may have come in chunks, or in several searches.
        pieces = [p for p in results if p.message == meant.message or p.document.page == meant.document.page]
        shown = "\n".join(p.sent for p in self.pieces if p.is_result and p.document.page == meant.document.page)
        distinct = {piece.document.text: piece for piece in pieces}.values()
        return [replace(piece, spans=piece.spans + piece.shown_in(shown).spans) for piece in distinct]


def expand_tool(api: str = "chat") -> dict[str, Any]:
    """The tool's schema, for the `tools` of an app that answers it by itself."""
    properties = {name: {"type": kind, "description": about} for name, (kind, about) in _PARAMETERS.items()}
    schema = {"type": "object", "properties": properties}
    return wire_named(api).tool({"name": EXPAND, "description": _DESCRIPTION}, schema)


def expand(
    request: Mapping[str, Any] | Sequence[Any],
    arguments: str | Mapping[str, Any],
    budget: Budget | None = None,
    *,
    api: str | None = None,
) -> str:
    """What `fit(request, budget)` left out on the subject, or of the source, that `arguments` name.

    `request` may also be just its messages. What was sent of them is then not known, so the reply may repeat it.
    """
    reading = read(as_request(request), budget or Budget(), api)
    return expand_reading(reading, arguments, is_known=isinstance(request, Mapping))


def as_request(given: Mapping[str, Any] | Sequence[Any]) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    items = [item if isinstance(item, Mapping) else getattr(item, "__dict__", {}) for item in given]
    has = {key for item in items for key in ("parts", "type") if item.get(key)}
    return {"contents" if "parts" in has else "input" if has else "messages": given}


def expand_reading(reading: Reading, arguments: object, is_known: bool = True) -> str:
    kit, tokens = reading.target.kit, min(EXPANSION_TOKENS, reading.target.ceiling.firm // 2)
    try:
        record = fit_reading(reading)[1] if is_known else None
    except CannotFit:
        record = None
    record = record or Record.of_replies(label(reading.conversation, kit), kit.count)
    return LeftOut.of(record, kit).find(Wanted.of(arguments), tokens).text()


def _as_text(value: object) -> str:
    """Gemini gives a whole number as a float."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "" if value is None else str(value).strip()[:_MAX_ABOUT_CHARS]
