"""What is to be sent, written unit by unit, with the reason for each decision."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from ctxbudget.history.choice import History
from ctxbudget.history.edits import Action, Decision, Edits
from ctxbudget.history.turns import Message, Text, Turn

from ..report import SourceReport
from .searches import Search
from .shares import Share, Unit

_KEPT = {
    "system": "the system prompt",
    "user": "the current question",
    "assistant": "a step in the current turn",
    "tool": "exact output, not search results or a page",
}


@dataclass
class Plan:
    edits: Edits
    sources: list[SourceReport] = field(default_factory=list)
    ranker: str = ""
    warnings: list[str] = field(default_factory=list)
    # The share of the needed facts that each search is expected to keep.
    kept: dict[Search, float] = field(default_factory=dict)
    is_pressed: bool = False  # by the ceiling
    _shown: dict[str, set[str]] = field(default_factory=dict)  # the blocks of each page that the plan already sends
    _cut: dict[Text, Share] = field(default_factory=dict)  # by the ceiling

    @property
    def cuts_whole_text(self) -> bool:
        """Whether the ceiling forced a cut in something other than search results, or forced a round out."""
        is_cut = any(share.kind != "search" for share in self._cut.values())
        return is_cut or any(decision.action == "dropped" for decision in self.edits.decisions)

    def write(self, unit: Unit, room: Mapping[Hashable, int], is_old: bool = False) -> None:
        """Units must come in the order of the conversation, since a search does not repeat an earlier one."""
        if unit not in room:
            self.is_pressed = True
            return
        written: dict[Text, str] = {}
        for share in unit.shares:
            tokens = share.least + room.get(share, 0)
            if tokens < share.most:
                self._cut |= dict.fromkeys(share.texts, share)
            if isinstance(share, Search):
                texts = self._excerpt(share, tokens)
            else:
                texts = share.by_choice if tokens >= share.most else [share.write(tokens, is_old)]
                texts = texts if share.size(texts) <= tokens else share.smallest
            written |= zip(share.texts, texts, strict=True)
        self.edits.texts |= {m.index: [written.get(text, text.text) for text in m.texts] for m in unit.messages}

    def _excerpt(self, search: Search, tokens: int) -> list[str]:
        excerpt = search.excerpt(tokens, self._shown)
        for page, text in excerpt.blocks:
            self._shown.setdefault(page, set()).add(text)
        self.sources += excerpt.sources
        self.kept[search] = excerpt.kept
        self.is_pressed |= tokens < search.most or search.most > 0.8 * search.ceiling
        self.warnings += excerpt.warnings
        self.ranker = excerpt.ranker or self.ranker
        return excerpt.texts

    def keep(self, turns: Sequence[Turn], current: Turn, reason: str) -> None:
        messages = [message for turn in turns for message in turn]
        self.edits.keep(messages)
        self.edits.explain(messages, "kept", reason)
        self.edits.notes = {m.index: m.note for m in (*messages, *current.opening[:1]) if m.note} | self.edits.notes

    def add_note(self, message: Message | None, note: str, action: Action) -> None:
        if message and note:
            reason = "earlier text that the question needs" if action == "recalled" else "a summary of what went"
            self.edits.notes[message.index] = self.edits.notes.get(message.index, "") + note
            self.edits.decisions.append(
                Decision(message.index, message.index, action, reason, 0, self.edits.count(note))
            )

    def add_summary(self, history: History, tokens: int, recalled: str = "") -> None:
        kept = (m for turn in history.turns for m in turn.opening if m.index in self.edits.texts and not m.pinned)
        note = history.summary(self.edits, tokens, recalled)
        self.add_note(next(kept, history.asker), note, "summarised")

    def explain_earlier(self, history: History) -> None:
        edits, stays = replace(self.edits, notes={}), {stay.turn: stay for stay in history.stays}

        def fate(turn: Turn) -> tuple[Action, str, int]:
            if not any(message.index in edits.texts for message in turn):
                if turn.number <= len(history.turns) - history.rules.max_turns and turn not in stays:
                    return "evicted", f"older than the newest {history.rules.max_turns} turns", 0
                why = "the ceiling leaves no room for it" if turn in stays else "not relevant enough to the question"
                return "summarised", why, turn.number
            searched = "; its search results are left to recall" * bool(turn.searches and not stays[turn].searches)
            return "shortened" if edits.changes(turn) else "kept", stays[turn].reason + searched, turn.number

        for (action, reason, _), turns in groupby(history.turns, fate):
            edits.explain([message for turn in turns for message in turn], action, reason)
        for stay in stays.values():
            words = [m for m in stay.turn if m.role != "tool" and not m.calls]
            is_cut = any(m.index not in edits.texts or any(text in self._cut for text in m.texts) for m in words)
            if stay.held and is_cut and not history.recaps:
                self.warnings.append(f"turn {stay.turn.number} should go whole ({stay.reason}), but passes the ceiling")

    def explain_current(self, units: Sequence[Unit]) -> None:
        edits = replace(self.edits, notes={})
        for unit in units:
            if unit.messages and unit.messages[0].index not in edits.texts:
                edits.explain(unit.messages, "dropped", "an earlier round that the ceiling leaves no room for")
                continue
            searches = {text: share for share in unit.shares if isinstance(share, Search) for text in share.texts}
            for message in unit.messages:
                edits.explain([message], *self._fate(message, [searches[t] for t in message.texts if t in searches]))

    def _fate(self, message: Message, searches: list[Search]) -> tuple[Action, str]:
        cut = {self._cut[text].kind for text in message.texts if text in self._cut}
        if "search" in cut or any(not search.reason_to_leave for search in searches):
            materials = [material for text in message.texts for material in text.materials]
            what = "a page" if materials[0].form in ("page", "html") else f"{sum(m.total for m in materials)} results"
            return "compressed", f"{what}, ranked against the question"
        if "pasted" in cut:
            self.warnings.append(f"the text in message {message.index} passes the ceiling, so only excerpts were sent")
            return "cut", "pasted text that is too large for the ceiling"
        if cut:
            return "cut", "exact output that is too large for the ceiling"
        locked = next((text.locked for text in message.texts if text.locked), "")
        return "kept", locked or (searches[0].reason_to_leave if searches else _KEPT[message.role])
