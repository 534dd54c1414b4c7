"""Keep the prompt cache warm, without remembering any conversation.

A request holds every earlier call of its conversation as a prefix. Planning those calls again, in order, gives what was
sent for each. The next call then appends to that, unless a fresh plan is needed or cheaper. Some calls are always
planned afresh, and no replay goes back beyond the last of them.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from ctxbudget.compressors.cache import Cache
from ctxbudget.history.turns import Message, group

from ..counting.prices import Caching
from .appending import append
from .kit import Kit
from .planner import Plan, Planner

_LEAST_ROOM = 1500  # tokens; with less, each call needs all of it for its own question
_MAX_TURNS_REPLAYED = 48
_MAX_SEARCHES_REPLAYED = 12
_LEAST_FRESH_HISTORY = 100

_plans: Cache[tuple[Plan, object]] = Cache(megabytes=32, entries=800)


@dataclass(frozen=True)
class _Call:
    end: int  # it held the messages before this place
    asks: bool  # it is the first of its turn
    afresh: bool
    max_turns: int


@dataclass
class Replay:
    messages: list[Message]
    kit: Kit
    caching: Caching
    preamble_tokens: int  # tools and framing, which are cached with the messages
    key: Hashable  # for all else that a plan depends on

    def plan(self, tokens: int) -> Plan | None:
        """None where a plan of this request alone will do."""
        system = sum(message.tokens for message in self.messages if message.role == "system")
        if not self.kit.budget.cache_aware or tokens - system < _LEAST_ROOM:
            return None
        calls = list(self._calls(self.preamble_tokens + system))
        calls = calls[max(i for i, call in enumerate(calls) if call.afresh or i == 0) :]
        keys = self._keys(calls, tokens)
        remembers = isinstance(self.kit.budget.ranker, str)  # a user's own ranker may change its mind
        plan, done = None, len(calls)
        while done and not (remembers and (known := _plans.find(keys[done - 1])) and (plan := known[0])):
            done -= 1
        for i in range(done, len(calls)):
            if self.kit.helper:
                self.kit.helper.asker.replaying = i < len(calls) - 1
            sent, plan = plan, self._step(plan, calls[i - 1].end, calls[i], tokens)
            if plan and sent:
                plan.edits.follows_edits = sent.edits.follows_edits or sent.edits.changes(
                    self.messages[: calls[i - 1].end]
                )
            if plan and remembers:
                size = sum(100 + 2 * len(text) for texts in plan.edits.texts.values() for text in texts)
                _plans.put(
                    keys[i], (plan, self.kit.budget), size + 300 * len(plan.sources)
                )  # the budget's ids stay taken
        return plan and plan.copy()

    def _calls(self, fixed_tokens: int) -> Iterator[_Call]:
        places = {message.index: place for place, message in enumerate(self.messages)}
        turns, most = group(self.messages), self.kit.budget.max_turns
        sizes = [sum(message.tokens for message in turn) for turn in turns]
        batch = max(1, (most + 1) // 2)
        # Material in a system prompt was retrieved for the newest question, and earlier calls had other material.
        is_rewritten = any(m.role == "system" and any(t.materials or t.pasted for t in m.texts) for m in self.messages)
        for earlier, turn in enumerate(turns):
            size = fixed_tokens + sum(sizes[max(0, earlier - most) : earlier])
            pays = self.caching.read < 1 and size >= self.caching.min_tokens
            # Past `max_turns`, a batch goes at once and the turns that follow take its place.
            phase = (earlier - most - 1) % batch if earlier > most else None
            max_turns = most - (batch - 1) + phase if pays and phase is not None else most
            afresh = is_rewritten or not pays or phase == 0 or earlier % _MAX_TURNS_REPLAYED == 0
            ends = [places[round_.messages[0].index] for round_ in turn.rounds]
            searches = 0
            for step, end in enumerate([*ends, len(self.messages)] if turn is turns[-1] else ends):
                if step and any(message.has_material for message in turn.rounds[step - 1].messages):
                    searches += 1
                    afresh |= searches % _MAX_SEARCHES_REPLAYED == 0
                if end:
                    yield _Call(end, step == 0, afresh, max_turns)
                    afresh = False

    def _keys(self, calls: list[_Call], tokens: int) -> list[int]:
        chain = [hash((self.key, self.caching, self.preamble_tokens, tokens))]
        for m in self.messages:
            texts = tuple((text.text, text.locked, text.call, bool(text.pasted)) for text in m.texts)
            flags = (m.pinned, m.required, m.sealed, m.continues)
            chain.append(hash((chain[-1], m.role, m.index, m.fixed_tokens, m.note, texts, tuple(m.calls), flags)))
        return [chain[call.end] for call in calls]

    def _step(self, sent: Plan | None, start: int, call: _Call, tokens: int) -> Plan | None:
        messages = self.messages[: call.end]
        self.kit.scorer.restart_clock()
        planner = Planner(messages, self.kit, call.max_turns)
        if sum(planner.pinned_parts.values()) > tokens:
            return None
        kept = append(sent, messages[start:], planner, call.asks, tokens) if sent else None
        if sent is None or kept is None:
            return planner.plan(tokens, compacting=sent is not None or not call.asks)
        if not call.asks:
            return kept
        # Exact output that is taken out is likely to be read again, at the full price.
        exact = [m for m in messages if m.role == "tool" and not m.has_material]
        cost = self._cost(kept, sent, messages)
        floor = replace(sent, edits=sent.edits.only(m for m in messages if m.role == "system"))
        least = self._cost(floor, sent, messages) + sent.edits.tokens(exact) + kept.edits.tokens(messages[start:])
        if (
            cost <= least + _LEAST_FRESH_HISTORY
            and sent.edits.tokens(messages) + self.preamble_tokens >= self.caching.min_tokens
        ):
            return kept
        fresh = planner.plan(tokens)
        lost = max(0, kept.edits.tokens(exact) - fresh.edits.tokens(exact))
        return fresh if self._cost(fresh, sent, messages) + lost < cost else kept

    def _cost(self, plan: Plan, sent: Plan, messages: list[Message]) -> float:
        new, old, same = plan.edits, sent.edits, []
        for message in messages:
            if (new.texts.get(message.index), new.notes.get(message.index)) != (
                old.texts.get(message.index),
                old.notes.get(message.index),
            ):
                break
            same.append(message)
        return self.caching.cost(self.preamble_tokens + new.tokens(messages), self.preamble_tokens + new.tokens(same))
