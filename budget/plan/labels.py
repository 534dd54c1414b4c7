"""Step 2 of `fit`: label each text once, as results, a note of ours, exact output, a step, or someone's words."""

import re
from dataclasses import dataclass, replace

from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading import OBSERVATION, Origin, read, read_pasted
from ctxbudget.compressors.reading.calls import ToolCall, origin_of
from ctxbudget.compressors.wording import steps
from ctxbudget.history import notes
from ctxbudget.history.turns import Message, Text, Turn, group

from ..kit import EXPAND, EXPANSION_TOKENS, Kit
from ..wire import Conversation
from .screening import ENCRYPTED, screen

_ENCRYPTED = re.compile(r"""encrypted_\w{1,20}\\?["']: ?\\?["']\S{40}""")
_MIN_CHARS = 60
_LONG_WORDS_CHARS = 6000


@dataclass(frozen=True)
class Sources:
    """Each text with its owner and its place, already blocked and masked."""

    messages: list[Message]
    orphans: list[Message]  # results whose call is missing
    system: list[Message]
    past: list[Turn]
    turn: Turn  # the current one
    recaps: bool  # the conversation itself is to be summarised

    @staticmethod
    def of(conversation: Conversation, messages: list[Message], orphans: list[Message]) -> "Sources":
        *past, turn = group(messages)
        turn.held_question = conversation.held_question
        last = [text.own_words() for m in messages[-1:] for text in m.texts if text.spoken or m.role == "system"]
        recaps = conversation.compacts or any(Question(words).recaps for words in (turn.asked, *last))
        return Sources(messages, orphans, [m for m in messages if m.role == "system"], past, turn, recaps)


def label(conversation: Conversation, kit: Kit, pasted: bool = False) -> Sources:
    """`pasted` is the last resort: the long text in the current prompts may be excerpted, and unknown items may go."""
    given = [replace(m, required=True) if m.unknown and not pasted else m for m in conversation.messages]
    messages: list[Message] = []
    for place, message in enumerate(given):
        if message.role == "user":
            beside = (other.role for other in given[max(0, place - 1) : place + 2] if other is not message)
            asks = "user" not in beside and len(message.texts) == 1
            messages.append(_from_user(_note_apart(message, kit), messages[-1] if messages else None, asks, kit))
        else:
            messages.append(_read(message, Origin(message.role), kit))
    messages = [screen(message, kit) for message in messages]
    if pasted:
        opening = group(messages)[-1].opening
        messages = [_with_pasted(m) if m.role == "system" or m in opening else m for m in messages]
    return Sources.of(conversation, messages, [screen(orphan, kit) for orphan in conversation.orphans])


def _with_pasted(message: Message) -> Message:
    origin, has_parts = Origin(message.role, asks=message.role == "user"), len(message.texts) > 1

    def with_pasted(text: Text) -> Text:
        """Records that make up little of a long text are that text's own list."""
        is_bare = not text.materials or len(text.own_words()) > max(_LONG_WORDS_CHARS, len(text.text) / 5)
        pasted = read_pasted(text.text, origin, has_parts) if is_bare and not text.locked else None
        return replace(text, pasted=pasted, materials=()) if pasted else text

    return replace(message, texts=[*map(with_pasted, message.texts)])


def _note_apart(message: Message, kit: Kit) -> Message:
    if not message.texts or not (end := notes.length((first := message.texts[0]).text)):
        return message
    rest = replace(first, text=first.text[end:], tokens=kit.count(first.text[end:]))
    texts = [rest, *message.texts[1:]]
    return replace(message, texts=texts, note=first.text[:end], note_tokens=first.tokens - rest.tokens)


def _from_user(given: Message, before: Message | None, asks: bool, kit: Kit) -> Message:
    """Label a user's message. If it is really a tool's result or a bare "continue", it gets the role "tool"."""
    message = _read(given, Origin("user", asks=asks and not OBSERVATION.match(given.texts[0].text)), kit)
    if before is None or before.role not in ("assistant", "tool") or message.note:
        return message
    if steps.goes_on(message.words) and not message.has_material:
        return replace(given, role="tool", texts=[replace(text, locked="the user's words") for text in given.texts])
    action = steps.action_in(before.words) if before.role == "assistant" and not before.calls else None
    if not steps.is_observation(message.words, message.has_material, action is not None):
        return message
    if action and action.name:
        return replace(given, role="tool", texts=[_observed(text, given.pinned, action, kit) for text in given.texts])
    return replace(message, role="tool")


def _observed(text: Text, pinned: bool, action: ToolCall, kit: Kit) -> Text:
    """Read the result of an action that the assistant wrote in plain text. It may be a bare page with no records."""
    rule = kit.budget.for_tool(action.name).compress
    if rule == "never":
        return _read_text(replace(text, call=action), pinned, Origin("tool"), kit)
    text = _read_text(text, pinned, Origin("user", observes=True, tags=kit.budget.results.context_tags), kit)
    (start, end), origin = steps.body(text.text), origin_of(action, rule == "always")
    found = read(text.text[start:end], origin) if origin and not (text.materials or text.locked) else ()
    pages = tuple(replace(page, start=start + page.start, end=start + page.end) for page in found)
    return replace(text, call=action, materials=text.materials or pages)


def _read(message: Message, origin: Origin, kit: Kit) -> Message:
    origin = replace(origin, tags=kit.budget.results.context_tags) if origin.is_prompt else origin
    return replace(message, texts=[_read_text(text, message.pinned, origin, kit) for text in message.texts])


def _read_text(text: Text, pinned: bool, origin: Origin, kit: Kit) -> Text:
    name = text.call.name if text.call else ""
    rule = kit.budget.for_tool(name).compress if text.call and kit.budget.tools else "auto"
    if pinned or text.locked:
        return replace(text, locked=text.locked or "pinned")
    if rule == "never":
        return replace(text, locked=f"the settings of {name} forbid compressing it")
    if text.call and "encrypted_" in text.text and _ENCRYPTED.search(text.text):
        return replace(text, locked=ENCRYPTED)
    source = origin_of(text.call, rule == "always") if text.call else origin
    if len(text.text) < _MIN_CHARS or source is None or _is_expansion(text, kit):
        return text
    return replace(text, materials=read(text.text, source), asks=origin.asks)


def _is_expansion(text: Text, kit: Kit) -> bool:
    """Such a reply is not cut again. An MCP host may have put a prefix before the tool's name."""
    name = text.call.name if text.call else ""
    is_ours = notes.length(text.text) == len(text.text) and text.tokens <= 2 * EXPANSION_TOKENS
    return (name == EXPAND and kit.expandable) or (name.endswith(EXPAND) and is_ours)
