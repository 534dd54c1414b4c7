"""Step 5 of `fit`: write each part in its room, and the notes that stand for what is left out."""

from collections.abc import Sequence
from dataclasses import replace

from ctxbudget.compressors import exact, shortening
from ctxbudget.history import notes
from ctxbudget.history.edits import Edits
from ctxbudget.history.notes import Note
from ctxbudget.history.turns import Text

from ..kit import Kit
from . import reasons
from .claims import SUMMARY
from .parts import ALL, Part, Room, Share, newest, tokens_of
from .record import Record
from .searches import Excerpts, Search, excerpts_of
from .sizes import Division, Past, Sizes


def write(sizes: Sizes, division: Division) -> Record:
    compacted, appended = sizes.parts[: division.compacted], sizes.parts[division.compacted :]
    record = write_with_history(sizes.past, compacted, division) if compacted else sizes.opening.copy()
    for part in appended:
        _write_part(record, part, division.room, sizes.past.space.kit)
    record.edits.appended_from = next((p.messages[0].index for p in appended if p is not sizes.parts[0]), None)
    searches = [share.search[0] for part in sizes.parts for share in part.shares if share.search]
    record.expected = [record.excerpts[search].kept if search in record.excerpts else 0.0 for search in searches]
    reasons.explain_current(record, sizes.parts)
    return record


def write_with_history(past: Past, parts: Sequence[Part], division: Division) -> Record:
    history, count = past.history, past.space.kit.count
    if division.tokens is None:
        record = _parts_written(past, [], parts, division.room)
        record.keep(past.sources.past, "too short to be worth summarising")
        return record
    record = _parts_written(past, [*past.parts.values()], parts, division.room)
    # The notes are written last, and so have whatever the others did not use.
    left = division.tokens - record.edits.tokens(past.sources.messages)
    recalled = history.recalled(record.edits, left - division.room.get(SUMMARY, 0))
    _add_summary(record, past, left - count(recalled.text), recalled.text if parts else "")
    add_recalled(record, past, recalled, is_pressed=bool(parts))
    return record


def write_as_chosen(past: Past, room: Room) -> Record:
    """The history of an earlier call, without what was recalled for that call's question."""
    record = _parts_written(past, [*past.parts.values()], [], room)
    _add_summary(record, past, ALL, "")
    return record


def add_recalled(record: Record, past: Past, recalled: Note, is_pressed: bool) -> None:
    """A history that was shortened but has no note gets an empty one, by which a later fit can tell."""
    asker, messages, edits = past.history.asker, past.history.messages, record.edits
    record.add_note(asker, recalled, "recalled")
    if not edits.notes and edits.tokens(messages) > past.space.small and (is_pressed or edits.changes(messages)):
        record.add_note(asker, notes.summary([], past.space.kit.hint), "summarised")


def _add_summary(record: Record, past: Past, tokens: int, recalled: str) -> None:
    history = past.history
    kept = (m for turn in history.turns for m in turn.opening if m.index in record.edits.texts and not m.pinned)
    record.add_note(next(kept, history.asker), history.summary(record.edits, tokens, recalled), "summarised")
    reasons.explain_earlier(record, history)


def _parts_written(past: Past, turns: Sequence[Part], current: Sequence[Part], room: Room) -> Record:
    """In the order of the conversation, since a search does not repeat an earlier one."""
    kit, follows_edits = past.space.kit, len(past.sources.past) > 1 and not past.space.has_small_history
    record, new = Record(past.sources, Edits(kit.count, follows_edits=follows_edits)), newest(current)
    earlier = sorted((part for turn in turns for part in (turn, *turn.rounds)), key=lambda part: part.messages[0].index)
    for part in (*earlier, *current):
        _write_part(record, part, room, kit, is_old=part not in new)
    return record


def _write_part(record: Record, part: Part, room: Room, kit: Kit, is_old: bool = False) -> None:
    if part not in room:
        record.is_pressed = True
        return
    written: dict[Text, str] = {}
    for share in part.shares:
        tokens = share.least + room.get(share, 0)
        if tokens < share.most:
            record.forced |= dict.fromkeys(share.texts, share.kind)
        if share.search:
            search, earned = share.search
            record.add_excerpts(search, excerpts := _excerpts(share, search, earned, tokens, record, kit))
            record.is_pressed |= tokens < share.most or share.most > 0.8 * search.ceiling
            texts = excerpts.texts
        else:
            texts = share.by_choice if tokens >= share.most else [_shortened(share, tokens, is_old, kit)]
            texts = texts if tokens_of(share.texts, texts, kit) <= tokens else share.smallest
        written |= zip(share.texts, texts, strict=True)
    record.edits.texts |= {m.index: [written.get(text, text.text) for text in m.texts] for m in part.messages}


def _excerpts(share: Share, search: Search, earned: Excerpts, tokens: int, record: Record, kit: Kit) -> Excerpts:
    """Those that fit in `tokens`, without the blocks that an earlier search has shown."""
    has_room = tokens >= share.most
    if earned.reason_to_leave and has_room:
        return earned
    frame = sum(text.tokens for text in search.texts) - search.volume
    room = search.room if has_room else min(search.room, tokens - frame)
    excerpts = excerpts_of(search, room, record.seen_of(search), kit, summarises=True)
    if tokens_of(search.texts, excerpts.texts, kit) <= tokens:
        return excerpts
    unsent = [replace(piece, sent="", spans=()) for piece in excerpts.pieces]
    return earned if has_room else replace(excerpts, texts=share.smallest, pieces=unsent, kept=0.0)


def _shortened(share: Share, tokens: int, is_old: bool, kit: Kit) -> str:
    (text,) = share.texts
    if text.pasted:
        room = tokens - kit.count(text.with_pasted(""))
        return text.with_pasted(shortening.excerpts(text.pasted, room, share.question, kit.compressor))
    if share.kind == "words":
        return shortening.extract(
            text.owners[0] if text.materials else text.text, tokens, share.question, kit.compressor
        )
    return (shortening.digest if is_old else exact.cut)(share.by_choice[0], tokens, kit.count)
