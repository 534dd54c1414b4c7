"""Add up what recorded replies would have lost under each budget."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from statistics import fmean
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from ctxbudget.benchmarks.audit import confidence
from ctxbudget.calls.recording import conversation_of
from ctxbudget.calls.undoing import MOST_ASKED
from ctxbudget.compressors import marks
from ctxbudget.compressors.ranking.terms import content_words
from ctxbudget.expanding import LeftOut, Wanted
from ctxbudget.reading import Reading
from ctxbudget.wire import Wire
from ctxbudget.wire.base import PREAMBLE

from ..cases import Request, normal
from .cost import Replayed
from .traces import PROMPT_KEYS, Traced
from .uses import RequestText, Use, sentences_in

_WORST_CALLS, _LOSSES_A_CALL, _SHOWN_CHARS = 30, 12, 400


class Audit:
    """For the budgets of one deployment, which all replay the same calls."""

    def __init__(self, budgets: int) -> None:
        self._budgets = budgets
        # By id, and whether it was uncut by chance. For each budget: the calls that count, their uses, and those kept.
        self._conversations: dict[tuple[str, bool], NDArray[np.float64]] = {}
        self._contents: dict[str, set[int]] = defaultdict(set)  # what each conversation asked, and what it drew on
        # By deployment and date. For each budget: the calls, dollars before and after, uses, and uses kept.
        self._days: dict[tuple[str, str], NDArray[np.float64]] = defaultdict(lambda: np.zeros((budgets, 5)))
        self._of_response: dict[str, str] = {}  # the conversation that each stored response belongs to
        self._worst: list[list[tuple[int, float, int, dict[str, Any]]]] = [[] for _ in range(budgets)]
        self._left_out: Counter[str] = Counter(no_reply=0, already_cut=0, took_nothing=0)
        self._losses = np.zeros((budgets, 2))  # the uses that are lost, and those that `expand` finds again
        self.calls = 0

    def add(self, traced: Traced, replays: Sequence[Replayed], number: int) -> None:
        """A call weighs as much as it took, so a search's query counts for less than a final report."""
        reading, sources, self.calls = replays[0].reading, replays[0].record.sources, self.calls + 1
        name, zone = self._conversation(traced, reading), ZoneInfo(reading.target.kit.budget.spend.time_zone)
        day = self._days[
            traced.deployment, "" if traced.time is None else f"{datetime.fromtimestamp(traced.time, zone):%F}"
        ]
        day[:, :3] += [(1, *replay.usd) for replay in replays]
        if traced.reply is None or traced.was_cut:
            self._left_out["no_reply" if traced.reply is None else "already_cut"] += 1
            return
        given = "\n".join(message.words for message in (*sources.system, *sources.turn.opening))
        uses = _text_of(reading.request, reading.wire).uses(traced.reply, given)
        if not uses and all(replay.fits for replay in replays):
            self._left_out["took_nothing"] += 1
            return
        totals = self._conversations.setdefault((name, traced.is_uncut_by_chance), np.zeros((self._budgets, 3)))
        self._contents[name] |= {hash(normal(text)) for text in (sources.turn.asked, *(use.source for use in uses))}
        for place, replay in enumerate(replays):
            if not uses:  # it counts only where it would be refused, and so get no answer at all
                totals[place] += not replay.fits, not replay.fits, 0
                continue
            held = _text_of(replay.request, reading.wire).holds(uses) if replay.fits else [False] * len(uses)
            lost = [use for use, is_held in zip(uses, held, strict=True) if not is_held]
            found = _found_again(lost, replay, str(traced.reply.get("text") or "")) if lost and replay.fits else []
            totals[place] += 1, len(uses), sum(held)
            day[place, 3:] += (0, 0) if traced.is_uncut_by_chance else (len(uses), sum(held))
            self._losses[place] += len(lost), len(found)
            rank, worst = (len(lost), -fmean(held), -number), self._worst[place]
            if lost and (len(worst) < _WORST_CALLS or rank > worst[0][:3]):
                push = heapq.heappush if len(worst) < _WORST_CALLS else heapq.heappushpop
                push(worst, (*rank, {"call": number} | _described(traced, replay, uses, lost, found)))

    def _conversation(self, traced: Traced, reading: Reading) -> str:
        """A user's calls that continue responses which we have not seen count as one, since they may be one."""
        user, previous = reading.wire.user(reading.request), reading.request.get("previous_response_id")
        name = self._of_response.get(str(previous), f"unseen of {user}") if previous else conversation_of(reading, user)
        if reading.wire.name == "responses" and traced.reply:
            self._of_response[str(traced.reply.get("id"))] = name
        return name

    def _counted(self) -> Iterable[NDArray[np.float64]]:
        """Where requests were cut, those that needed no cut are the easy ones, and no fair sample.

        Conversations that ask the same and draw on the same text, as in a load test, are one piece of evidence.
        """
        joined: dict[frozenset[int], NDArray[np.float64]] = {}
        for (name, is_by_chance), totals in self._conversations.items():
            if not (is_by_chance and self._left_out["already_cut"]):
                content = frozenset(self._contents[name])
                joined[content] = totals + joined.get(content, 0)
        return joined.values()

    def shares(self, place: int) -> list[float]:
        """For each conversation, of all that its replies took."""
        return [float(kept / uses) for _, uses, kept in (totals[place] for totals in self._counted()) if uses]

    def coverage(self) -> dict[str, Any]:
        calls = [int(totals[:, 0].max()) for totals in self._counted()]
        left_out = {**self._left_out, "needed_no_cut": self.calls - self._left_out.total() - sum(calls)}
        return {"calls": sum(calls), "conversations": len(calls), "left_out": left_out}

    def result(self, place: int) -> dict[str, Any]:
        shares, worst = self.shares(place), [call for *_, call in sorted(self._worst[place], reverse=True)]
        low, high = confidence.interval(shares) if shares else (None, None)
        lost, found = self._losses[place].tolist()
        kept = {"kept": fmean(shares) if shares else None, "kept_low": low, "kept_high": high}
        days = [
            {"deployment": deployment, "date": date, "calls": int(calls), "usd_before": before, "usd_after": after}
            | {"kept": held / uses if uses else None}
            for (deployment, date), figures in sorted(self._days.items())
            for calls, before, after, uses, held in [figures[place].tolist()]
        ]
        return kept | {"findable": found / lost if lost and shares else None, "by_day": days, "worst_calls": worst}


def _found_again(lost: list[Use], replay: Replayed, reply: str) -> list[Use]:
    """For a model that asks, in one reply, about the sentences that it could not have written.

    It cannot know a value that it was not sent, so that is taken out of what it asks.
    """
    left_out, missing = LeftOut.of(replay.record, replay.reading.target.kit), lost
    subjects, said = set[str](), sentences_in(reply)
    for use in lost:
        about = next((sentence for sentence in said if use.words in sentence), replay.record.sources.turn.task.text)
        for value in (other.words for other in lost if other.value):
            about = about.replace(value, " ")
        if use in missing and about not in subjects and len(subjects) < MOST_ASKED:
            subjects.add(about)
            text = marks.unescape(left_out.find(Wanted(about)).text())
            held = RequestText([(0, text)]).holds(missing)
            missing = [other for other, is_held in zip(missing, held, strict=True) if not is_held]
    return [use for use in lost if use not in missing]


def _text_of(request: Request, wire: Wire) -> RequestText:
    items = request.get(wire.key)
    prompts = [request.get(key) for key in PROMPT_KEYS]
    return RequestText([(PREAMBLE, prompts), *enumerate(items if isinstance(items, list) else [items])])


def _described(traced: Traced, replay: Replayed, uses: list[Use], lost: list[Use], found: list[Use]) -> dict[str, Any]:
    return {
        "line": traced.line,
        "question": replay.record.sources.turn.task.text[:_SHOWN_CHARS],
        "kept": 1 - len(lost) / len(uses),
        "uses": len(uses),
        "lost": [
            {
                "words": use.words[:_SHOWN_CHARS],
                "source": use.source[:_SHOWN_CHARS],
                "findable": use in found,
                **_cause(use, replay),
            }
            for use in lost[:_LOSSES_A_CALL]
        ],
    }


def _cause(use: Use, replay: Replayed) -> dict[str, str]:
    """Where the source stood, and what the record says of that place."""
    where = f"message {use.message}"
    if not replay.fits:
        return {"where": where, "why": "the request cannot fit the ceiling, and would be refused"}
    record, terms = replay.record, content_words(use.source)
    index = max((m.index for m in record.sources.messages if m.index <= use.message), default=use.message)
    results = [piece for piece in record.results if piece.message == index]
    holders = [piece for piece in results if use.source in piece.document.text]
    for piece in holders or [piece for piece in results if terms <= content_words(piece.document.text)]:
        why = f"only {piece.reason} were sent" if piece.spans else piece.reason
        return {
            "where": f"{where}, {piece.document.url or piece.document.title or 'its text'}"[:_SHOWN_CHARS],
            "why": why,
        }
    return {"where": where, "why": record.reason_for(index)}
