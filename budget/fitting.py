"""`fit` in five steps: read, label, size, divide and write. `_one_pass` runs them, and is the place to start."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from . import tracing
from .accounting import report_of
from .errors import BudgetError, CannotFit, internal_error
from .kit import EXPAND
from .plan.dividing import divide
from .plan.eviction import evict
from .plan.labels import Sources, label
from .plan.record import Record
from .plan.sizing import reason_to_leave, size
from .plan.space import space_for
from .plan.writing import write
from .reading import Reading, read
from .report import Report
from .settings import Budget
from .wire import Json

log = logging.getLogger("ctxbudget")


@dataclass(frozen=True)
class Fitted:
    request: Json
    report: Report


@dataclass(frozen=True)
class Written:
    """A request as it would be sent, counted again, and the record of what became of its text."""

    request: Json
    tokens: int
    record: Record


def count(request: Mapping[str, Any], budget: Budget | None = None, *, api: str | None = None) -> int:
    """The input tokens that the provider would bill for `request`."""
    return read(request, budget or Budget(), api).conversation.tokens


def fit(request: Mapping[str, Any], budget: Budget | None = None, *, api: str | None = None) -> Fitted:
    """The smallest request that still answers the question in `request`, which is itself never changed."""
    return fit_reading(read(request, budget or Budget(), api))[0]


def _one_pass(reading: Reading, may_cut_pasted: bool) -> Written:
    conversation, ceiling = reading.conversation, reading.target.ceiling
    sources = label(conversation, reading.target.kit, may_cut_pasted)
    space, whole = space_for(reading, sources), _uncut(reading, sources)
    may_stay = whole.tokens <= ceiling.tokens and not conversation.orphans and not space.history.too_many_turns
    if may_stay and (reason := reason_to_leave(sources, space)):
        return _kept(whole, reason)
    sizes = size(sources, space)
    pinned_parts = {"tools": conversation.tool_tokens, **sizes.pinned, "framing": conversation.base_tokens}
    allowed, pinned, tokens = ceiling.tokens, sum(pinned_parts.values()), 0
    # Joined text can count a little more than its parts did, so the tokens may have to be divided again.
    while allowed >= pinned:
        written = _in_format(reading, write(sizes, divide(sizes, allowed - conversation.preamble_tokens)))
        tokens = written.tokens
        if may_stay and tokens >= whole.tokens and written.request is not reading.request:
            break
        if tokens <= ceiling.tokens:
            if sources.recaps and conversation.tokens > ceiling.tokens:
                written.record.warnings.append(
                    "the conversation is to be summarised, but not all of it fits the ceiling"
                )
            return written
        if allowed == pinned:
            break
        excess = tokens - allowed
        allowed = max(pinned, allowed - excess)
    if may_stay:
        return _kept(whole, "compressing would not make the request smaller")
    is_models_limit = ceiling.tokens != reading.target.kit.budget.max_input_tokens
    raise CannotFit(max(tokens, pinned), ceiling.tokens, pinned_parts, ceiling.output_reserve * is_models_limit)


def fit_reading(reading: Reading) -> tuple[Fitted, Record]:
    with tracing.span("fit", reading.target.model) as describe:
        _warn_once(reading.target.ceiling.warning)
        fitting, written, warnings = (
            _where_tool_pays(reading, reading.bare) if reading.bare else _first_that_fits(reading)
        )
        describe(report := report_of(fitting, written.record, written.tokens, warnings))
    return Fitted(uncut(reading.bare or reading).request if report.shadow else written.request, report), written.record


def _where_tool_pays(reading: Reading, bare: Reading) -> tuple[Reading, Written, list[str]]:
    """Our tool stays in a request that has tools, so that the list never changes. In any other it must pay its way.

    It never takes the room of text that is not cut by choice, where that text would fit without it.
    """
    try:
        fitting, written, warnings = _first_that_fits(reading)
    except CannotFit:
        return _first_that_fits(bare)
    fits_uncut = bare.conversation.tokens <= bare.target.ceiling.tokens
    if fits_uncut and (warnings or written.record.cuts_whole_text):
        return _first_that_fits(bare)
    if bare.request.get("tools") or written.tokens < bare.conversation.tokens:
        return fitting, written, warnings
    if written.request is reading.request:
        return bare, Written(bare.request, bare.conversation.tokens, written.record), warnings
    if bare.conversation.orphans or bare.target.kit.budget.max_turns is not None:
        return _first_that_fits(bare)  # these cuts are not made to save tokens
    return bare, _kept(uncut(bare), f"a cut would save less than the {EXPAND} tool costs"), warnings


def _first_that_fits(reading: Reading) -> tuple[Reading, Written, list[str]]:
    """One pass nearly always does. Otherwise the resorts are tried in order. Returns any warnings of theirs too."""
    refusals: list[CannotFit] = []
    for resort, may_cut_pasted in _resorts(reading, refusals):
        model = resort.target.model
        try:
            written = _guarded(resort, may_cut_pasted)
        except CannotFit as refusal:
            refusals += [refusal] if model == reading.target.model and not may_cut_pasted else []
            continue
        moved = [f"moved from {reading.target.model} to {model}: {refusal}" for refusal in refusals[:1]]
        return resort, written, moved * (model != reading.target.model)
    if not reading.target.kit.budget.shadow:
        raise refusals[-1]
    warning = f"outside shadow mode this would raise CannotFit: {refusals[-1]}"
    return resort, _kept(uncut(reading), "cannot be fitted"), [warning]


def _resorts(reading: Reading, refusals: list[CannotFit]) -> Iterator[tuple[Reading, bool]]:
    """Each with whether pasted text may be cut. `refusals` grows as the passes for the request's own model fail."""
    yield reading, False
    budget = reading.target.kit.budget
    for model in budget.larger_models if refusals and not budget.shadow else ():
        if (larger := reading.for_model(model)).target.ceiling.tokens > reading.target.ceiling.tokens:
            yield larger, False
            yield from ((firm, False) for firm in _past_the_guess(larger))
    firm = next(_past_the_guess(reading), reading)
    if firm is not reading:
        yield firm, False
    yield firm, True


def _past_the_guess(reading: Reading) -> Iterator[Reading]:
    """The same without a limit that was only guessed from a refusal, if it has one."""
    target, ceiling = reading.target, reading.target.ceiling
    if ceiling.tokens < ceiling.firm:
        warning = f"the request passes the {ceiling.tokens} tokens that {target.model!r} is guessed to take"
        firm = replace(ceiling, tokens=ceiling.firm, warning=f"{warning}, so its server decides")
        yield replace(reading, target=replace(target, ceiling=firm))


def _guarded(reading: Reading, may_cut_pasted: bool) -> Written:
    """A bug of ours does not stop a way in. Its request then goes uncut, or by plain eviction."""
    if reading.is_bypassed:
        return _kept(uncut(reading), "bypassed for this call")
    try:
        return _one_pass(reading, may_cut_pasted)
    except Exception as error:
        if isinstance(error, BudgetError) or not reading.caller or reading.target.kit.budget.on_error == "raise":
            raise
        warning = internal_error(error)
    ceiling, written = reading.target.ceiling.tokens, _kept(uncut(reading), "an internal error")
    if written.tokens > ceiling:
        sources, tokens = written.record.sources, ceiling - reading.conversation.preamble_tokens - 10
        written = _in_format(reading, Record(sources, evict(sources.messages, tokens, reading.target.meter.text)))
    if written.tokens > ceiling:
        raise CannotFit(written.tokens, ceiling, {"the current turn, after an internal error": written.tokens})
    written.record.warnings.append(warning)
    return written


def uncut(reading: Reading) -> Written:
    """The request as it came, but for what is blocked or masked. If that fails, so does the call."""
    conversation, kit = reading.conversation, reading.target.kit
    return _uncut(
        reading,
        label(conversation, kit)
        if kit.screen
        else Sources.of(conversation, conversation.messages, conversation.orphans),
    )


def _uncut(reading: Reading, sources: Sources) -> Written:
    record = Record.of_whole(sources, reading.target.meter.text)
    if not reading.target.kit.screen:
        return Written(reading.request, reading.conversation.tokens, record)
    return _counted(reading, record)


def _kept(whole: Written, reason: str) -> Written:
    whole.record.edits.explain(whole.record.sources.messages, "kept", reason)
    return whole


def _in_format(reading: Reading, record: Record) -> Written:
    record.edits.explain(reading.conversation.orphans, "dropped", "a tool result without its call, which is refused")
    record.keep_word(reading.conversation.needs_word)
    return _counted(reading, record)


def _counted(reading: Reading, record: Record) -> Written:
    request = reading.wire.write(reading.request, reading.conversation, record.edits)
    if request == reading.request:
        return Written(reading.request, reading.conversation.tokens, record)
    sent = reading.wire.read(request, reading.target.meter)
    with_thinking = sum(m.sealed for m in reading.conversation.messages if m.index in record.edits.texts)
    if lost := with_thinking - sum(message.sealed for message in sent.messages):
        record.warnings.append(
            f"the thinking of {lost} of the replies was removed, as it is bound to text that changed"
        )
    return Written(request, sent.tokens, record)


@lru_cache(1024)
def _warn_once(warning: str) -> None:
    if warning:
        log.warning("%s", warning)
