"""Undo a cut within one call. When the model calls `expand`, the request is sent again with what it asked for.

That is a retry and not a dialogue: the model's call is never sent back. So the app's history holds no call that it does
not know, no signature has to be carried over, and the next turn needs no state.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ctxbudget.compressors import marks
from ctxbudget.compressors.rendering import harmless
from ctxbudget.history.turns import Attachment

from .. import tracing
from ..errors import CannotFit
from ..expanding import LeftOut, Wanted, expand_tool
from ..fitting import Fitted, fit_reading, uncut
from ..kit import EXPAND, EXPANSION_TOKENS
from ..plan.record import Record
from ..reading import Reading
from ..report import Expansion
from ..wire import Json
from ..wire.fields import MAX_MESSAGES

MAX_REQUESTS = 4

MOST_ASKED = 4  # calls in one reply
_TOOL_OF_CEILING, _RECALLED_OF_CEILING = 4, 3  # the tool may take a quarter, and one reply of it a third
_LEAST_TOOL_TOKENS = 100  # no cut in a request this small could pay for it
_SAID_CHARS = 2000
_AS_MUCH_AS_FITS = {
    "keep": 1.0,
    "max_results": None,
    "max_turns": MAX_MESSAGES,
    "cache_aware": False,
    "window": {"tokens": None, "scale": 1.0},
    "results": {"max_page_tokens": None},
    "history": {"relevant_only": False},
}


def offering(bare: Reading) -> Reading:
    """The request with our tool, if it can take one. `fit` takes the tool out again where it does not pay."""
    wire, request, target = bare.wire, bare.request, bare.target
    has_tools = bool(request.get("tools"))
    if (
        not target.kit.budget.auto_expand
        or bare.is_bypassed
        or EXPAND in wire.tool_names(request)
        or not (target.learned.takes_more_tools if has_tools else target.learned.takes_tools)
        or not wire.takes_tool(request)
        or (not has_tools and _is_thinking_in_a_loop(bare))
        or not (has_tools or (wire.may_call(request) and bare.conversation.tokens > _LEAST_TOOL_TOKENS))
    ):
        return bare
    offered = bare.with_tools(wire.tools_with(request, expand_tool(wire.name)))
    cost = offered.conversation.tool_tokens - bare.conversation.tool_tokens
    return offered if cost <= target.ceiling.tokens // _TOOL_OF_CEILING else bare


def _is_thinking_in_a_loop(reading: Reading) -> bool:
    """A first tool would void that thinking, if the model binds it to all that stands before it."""
    this_turn = takewhile(lambda message: message.role != "user", reversed(reading.conversation.messages))
    return reading.conversation.binds_thinking and any(message.sealed for message in this_turn)


class Undoing:
    """What the model has asked for so far, and the request that gives it that."""

    def __init__(self) -> None:
        self.expansions: list[Expansion] = []
        self._replies: list[str] = []
        self._attachments: list[Attachment] = []
        self.found: list[str] = []  # for each expansion
        self.first_record: Record | None = None
        self._said = ""
        self._last_fit: tuple[Reading, Record, Fitted] | None = None
        self._is_frugal = False

    @property
    def is_over(self) -> bool:
        """Whether the next request is the last, and so goes without the tool."""
        return self._is_frugal or len(self.expansions) >= MAX_REQUESTS - 1

    @property
    def question(self) -> str:
        return self._last_fit[1].sources.turn.asked if self._last_fit else ""

    def answer(self, asked: Sequence[object], said: str) -> None:
        """`asked` has the arguments of the model's calls, and `said` is the text that has gone to the app."""
        assert self._last_fit
        reading, record, fitted = self._last_fit
        wanted, self._said = list(dict.fromkeys(map(Wanted.of, asked)))[:MOST_ASKED], said
        self.expansions.append(Expansion([one.named if one else {} for one in wanted]))
        kit, ceiling = reading.target.kit, fitted.report.ceiling
        room = min(
            EXPANSION_TOKENS * len(wanted), max(ceiling - fitted.report.tokens_after, ceiling // _RECALLED_OF_CEILING)
        )
        left_out, found, known = LeftOut.of(record, kit), 0, len(self._replies)
        for reply in self._replies:
            left_out.mark_sent(reply)
        for one in wanted if not self.is_over else ():
            with tracing.span(EXPAND, reading.target.model) as describe:
                recalled = left_out.find(one, room // len(wanted) - kit.count(_about(one)))
                left_out.mark_sent(reply := recalled.text(_about(one)))
                attached = [file for file in recalled.attachments if file not in self._attachments]
                tokens = (kit.count(reply) + sum(file.tokens for file in attached)) * bool(recalled.pieces)
                describe({"tokens_found": tokens, "tokens_before": fitted.report.tokens_after})
            self._replies.append(reply)
            self._attachments += attached
            found += tokens
        self.expansions[-1] = replace(self.expansions[-1], tokens_found=found)
        self.found.append("\n\n".join(self._replies[known:]))

    def give_up(self) -> bool:
        """More text was refused, so the model must answer from the excerpts. False if that has been tried."""
        was_frugal, self._is_frugal, self._replies, self._attachments = self._is_frugal, True, [], []
        return not was_frugal

    def fit(self, reading: Reading) -> Fitted:
        """The next request. It begins as the one before did, unless the ceiling forbids that or it is the last."""
        bare = reading.bare or reading
        is_uncut = self.is_over and not self._is_frugal
        if not (fitted := self._uncut(bare) if is_uncut else None):
            widest = bare.with_settings(**_AS_MUCH_AS_FITS) if is_uncut else bare
            fitted = self._with_replies(widest if self.is_over else reading)
        has_other_tools = self.is_over or bool(fitted.request.get("tools")) != bool(bare.request.get("tools"))
        if has_other_tools and bare.conversation.binds_thinking:  # its thinking was signed with the tools of that time
            fitted = replace(fitted, request=bare.wire.without_thinking(fitted.request))
        if self.expansions:
            self.expansions[-1] = replace(
                self.expansions[-1], tokens=fitted.report.tokens_after, is_last_resort=is_uncut
            )
        return fitted

    def _uncut(self, bare: Reading) -> Fitted | None:
        assert self._last_fit
        report, whole = self._last_fit[2].report, uncut(bare)
        request = self._appended(bare, whole.request | {"model": report.model} if report.model else whole.request, [])
        tokens = bare.wire.read(request, bare.target.meter).tokens
        is_valid = tokens <= min(report.ceiling, bare.target.ceiling.firm) and not bare.conversation.orphans
        return Fitted(request, replace(report, tokens_after=tokens)) if is_valid else None

    def _with_replies(self, reading: Reading) -> Fitted:
        """Under a ceiling, the replies displace the least likely excerpts. If that fails, the oldest reply goes."""
        fitted, record = fit_reading(reading)
        ceiling, room, first = fitted.report.ceiling, fitted.report.ceiling, fitted.report
        while self._replies or self._said:
            request = self._appended(reading, fitted.request, self._replies)
            tokens = reading.wire.read(request, reading.target.meter).tokens
            if tokens <= ceiling:
                fitted = Fitted(request, replace(first, tokens_after=tokens))
                break
            room = min(room, fitted.report.tokens_after) - (tokens - ceiling)
            try:
                fitted, record = fit_reading(reading.with_settings(max_input_tokens=max(1, room)))
            except CannotFit:
                self._drop_some()
                (fitted, record), room = fit_reading(reading), ceiling
        self._last_fit = reading, record, fitted
        self.first_record = self.first_record if self.expansions else record
        return fitted

    def _drop_some(self) -> None:
        if self._attachments:
            self._attachments = []
        elif self._replies:
            del self._replies[0]
        else:
            self._said = ""

    def _appended(self, reading: Reading, request: Json, replies: list[str]) -> Json:
        about = 'note="your answer so far, which the user has seen; go on from it, and do not repeat it"'
        said = [marks.block("recalled", about, [f"assistant: {marks.escape(self._said[-_SAID_CHARS:])}"])]
        text = "\n\n".join(replies + said * bool(self._said.strip()))
        blocks = [file.block for file in self._attachments if replies]
        return reading.wire.appended(request, text, blocks) if text else request


def _about(wanted: Wanted | None) -> str:
    """The model does not see its own call again, so the reply says what that was."""
    asked = ", ".join(f"{name}: {value}" for name, value in wanted.named.items()) if wanted else ""
    return f"the reply to your call {EXPAND}({harmless(asked)[:100]}); {marks.REFERENCE}"
