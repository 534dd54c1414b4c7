"""Block and mask, once and before anything is planned. All that is sent later, cut or not, is made from the result."""

import re
from dataclasses import replace

from ctxbudget.compressors.cache import Cache, fingerprint
from ctxbudget.compressors.documents import Material
from ctxbudget.compressors.reading import Origin, Screen, read_all
from ctxbudget.compressors.reading.calls import origin_of, queries_of
from ctxbudget.compressors.reading.owners import may_ask_later
from ctxbudget.compressors.screened import screened
from ctxbudget.history import notes
from ctxbudget.history.turns import Message, Text

from ..kit import EXPAND, Kit

ENCRYPTED = "holds encrypted content"
WITHHELD = '<cut note="from a blocked site"/>'

_DATA = re.compile(r'\s*(?:\{\s*["\']|\[\s*[]{["\'\d])')

_known: Cache[tuple[str, tuple[Material, ...]]] = Cache(megabytes=64)


def screen(message: Message, kit: Kit) -> Message:
    """A pin or a tool's settings keep a text from being cut, and not from this."""
    if not kit.screen:
        return message
    note = notes.screened(message.note, kit.screen)
    texts = [_text(text, message, kit) for text in message.texts]
    return replace(message, texts=texts, note=note, note_tokens=kit.count(note) if note else 0)


def _text(text: Text, message: Message, kit: Kit) -> Text:
    if text.locked == ENCRYPTED or (text.locked and message.role == "assistant" and not message.pinned):
        return text  # the provider wrote it, and checks it
    origin = _origin(text, message, kit)
    key = fingerprint(text.text), origin, kit.screen, text.call, tuple((m.start, m.end) for m in text.materials)
    allowed, materials = _known.get(key, lambda: _screened(text, origin, kit.screen), 6 * len(text.text))
    tokens = text.tokens if allowed == text.text else kit.count(allowed)
    return replace(text, text=allowed, tokens=tokens, materials=materials if text.materials else ())


def _origin(text: Text, message: Message, kit: Kit) -> Origin | None:
    """None for a tool whose output must stay exact."""
    if text.call and text.call.name and not text.call.name.endswith(EXPAND):
        return origin_of(text.call, kit.budget.for_tool(text.call.name).compress == "always", screens=True)
    if message.role == "tool" and not text.spoken:  # which tool it was is not known, so it may have searched
        return Origin("search")
    tags = kit.budget.results.context_tags
    return Origin("user" if text.spoken else message.role, tags=tags, asks=text.asks, screens=True)


def _screened(text: Text, origin: Origin | None, screen: Screen) -> tuple[str, tuple[Material, ...]]:
    given, materials = text.text, text.materials
    if origin and not materials and screen.blocks(origin.url):
        return WITHHELD, ()
    if origin is None or notes.length(given) == len(given):  # exact output, or what `expand` gave back
        return notes.screened(given, screen), ()
    materials = materials or read_all(given, origin)
    # Data with no results, from a call with no query, is a record such as an order. Its every value may matter.
    is_record = bool(_DATA.match(given)) and not queries_of(text.call)
    is_retrieved = bool(materials or origin.url) or (origin.kind == "search" and not is_record)
    if is_retrieved and not materials and screen.blocks_any(given):  # it cannot be taken apart
        return WITHHELD, ()

    def around(rest: str) -> str:
        rest = notes.screened(rest, screen)
        return screen.text(rest) if is_retrieved and not origin.is_prompt else rest

    if origin.asks and materials:
        materials = _without_question(given, materials)
    return screened(given, materials, screen, around)


def _without_question(text: str, materials: tuple[Material, ...]) -> tuple[Material, ...]:
    """A doubtful end is the user's to send if it is in the last paragraph, and the question is still to come."""
    last = materials[-1]
    after = text[last.end :].rstrip()
    is_last_paragraph = not after or (last.tail.startswith("\n\n") and "\n\n" not in after and "</" not in after)
    if not (last.tail and is_last_paragraph and may_ask_later(text[: materials[0].start])):
        return materials
    return (*materials[:-1], replace(last, end=last.end - len(last.tail), tail=""))
