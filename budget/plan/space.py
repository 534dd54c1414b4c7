"""The tokens that a request has to fit in, and how far its earlier calls bind it."""

from dataclasses import dataclass

from ctxbudget.history.choice import SMALL, History, Rules
from ctxbudget.history.turns import Turn

from .. import window
from ..counting.prices import Caching
from ..kit import Kit
from ..reading import Reading
from .labels import Sources

# With less room than this, each call is planned afresh, as it needs all the room for its own question.
_LEAST_ROOM = 1500


@dataclass(frozen=True)
class Space:
    kit: Kit
    tokens: int  # for the messages: the ceiling, less the tools and the framing
    room: int  # what the system prompt leaves of those
    prefix: int  # the tokens of the tools, the framing and the system prompt, with which every cached prefix begins
    caching: Caching
    keeps_prefix: bool  # whether earlier calls are replayed, so that the prompt cache hits
    history: History

    @property
    def small(self) -> int:
        """A history of up to this many tokens costs too little to risk a loss."""
        return min(SMALL, self.kit.budget.window.tokens or SMALL)

    @property
    def has_small_history(self) -> bool:
        return self.history.tokens <= self.small and not self.history.too_many_turns


def space_for(reading: Reading, sources: Sources) -> Space:
    target, kit = reading.target, reading.target.kit
    tokens = target.ceiling.tokens - reading.conversation.preamble_tokens
    room = tokens - sum(message.tokens for message in sources.system if not message.has_material)
    # Material in a system prompt changes with each question, so no earlier call is a cached prefix of this one.
    is_new = sources.recaps or any(
        text.materials or text.pasted for message in sources.system for text in message.texts
    )
    return Space(
        kit,
        tokens,
        room,
        target.ceiling.tokens - room,
        target.tariff.caching(reading.wire.asks_for_caching(reading.request)),
        kit.budget.cache_aware and room >= _LEAST_ROOM and not is_new,
        history_before(sources.turn, sources, kit.budget.max_turns, tokens, kit),
    )


def history_before(turn: Turn, sources: Sources, max_turns: int | None, tokens: int, kit: Kit) -> History:
    """The history as it stood when `turn` was asked."""
    settings, size = kit.budget.history, window.for_history(turn.task, tokens, kit.budget)
    rules = Rules(
        max_turns,
        settings.relevant_only,
        settings.summary_tokens,
        settings.recall,
        round(size.tokens * size.scale),
        size.price,
        kit.hint,
    )
    return History(sources.past[: turn.number - 1], turn, rules, sources.recaps, kit.scorer, kit.count, kit.helper)
