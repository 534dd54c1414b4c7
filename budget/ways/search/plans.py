"""Decide whether to search, and for what. The rules go first, and a helper is asked only where they are unsure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel

from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import terms
from ctxbudget.helper.asking import Ask, Asker, Prompt
from ctxbudget.helper.tasks import DATA, invented
from ctxbudget.settings import SearchSettings

from . import gate, wording

_SURE, _LIKELY, _UNSURE = 0.9, 0.7, 0.5
_MAX_QUERY_CHARS = 300
_SAME = 0.85  # the share of words that two queries have in common


@dataclass(frozen=True)
class Plan:
    """`queries` has the primary query first, then its variants. It is empty when no search is needed."""

    question: str  # completed from the history
    queries: tuple[str, ...]
    reason: str
    confidence: float


class _Proposal(BaseModel):
    search: bool
    reason: str
    queries: list[str]


_PLAN = Prompt(
    "search",
    1,
    f"{DATA} Decide whether `question` needs a search: small talk and reworking earlier text do not. If it does, "
    "write at most `max_queries` short queries that make sense without `history`, the best first, "
    "one for each thing compared. "
    "Avoid those in `tried`, which found nothing. If `both_languages`, write one in Chinese and one in English. "
    'Reply in JSON: {"search": true, "reason": "...", "queries": ["..."]}',
    _Proposal,
)


def distinct(queries: Sequence[str]) -> list[str]:
    """Without those that say what an earlier one says."""
    kept: dict[str, set[int]] = {}
    for query in queries:
        coded = terms.Terms(terms.encode([query]))
        is_han = coded.flags & terms.HAN > 0
        chinese = coded.extras[is_han & (coded.extra_weights > 0.5)]
        words = {*coded.words[~is_han & (coded.word_weights > 0.5)], *chinese} - {0}
        if query.strip() and not any(len(words & other) >= _SAME * len(words | other) for other in kept.values()):
            kept[query.strip()[:_MAX_QUERY_CHARS]] = words
    return list(kept)


@dataclass
class Planning:
    exchanges: Sequence[tuple[str, str]]
    settings: SearchSettings
    asker: Asker | None

    def plan(self, question: str, timeout_s: float) -> Plan:
        if self.exchanges and gate.accepts_offer(question, self.exchanges[-1][1]):
            return replace(self, exchanges=self.exchanges[:-1]).plan(self.exchanges[-1][0], timeout_s)
        verdict = gate.decide(question)
        if not verdict.search:
            return Plan(question, (), verdict.reason, _SURE)
        asked = Question(gate.without_small_talk(question)).gist
        completed = wording.complete(asked, self.exchanges)
        parts = wording.split(completed)
        if len(parts) > self.settings.max_queries or (len(distinct(parts)) < len(parts) and "? " not in completed):
            parts = []  # searching in parts would leave one out, so search for the whole question
        primary = completed if len(completed) <= _MAX_QUERY_CHARS else wording.keywords(completed)[-_MAX_QUERY_CHARS:]
        leans = completed != asked or (bool(self.exchanges) and not verdict.sure)
        is_complex = not parts and Question(completed).kind in ("several facts", "report")
        confidence = _UNSURE if leans or is_complex else _LIKELY if parts or not verdict.sure else _SURE
        needs_help = confidence == _UNSURE or self.settings.both_languages
        if needs_help and (proposal := self._propose(question, [], timeout_s)):
            queries = distinct(proposal.queries)[: self.settings.max_queries] if proposal.search else []
            return Plan(completed, tuple(queries), proposal.reason[:200], _SURE)
        queries = distinct(parts or [primary])[: self.settings.max_queries]
        return Plan(completed, tuple(queries), verdict.reason, confidence)

    def reword(self, plan: Plan, timeout_s: float) -> list[str]:
        """One other query, if there is one, after a search that found little."""
        proposal = self._propose(plan.question, plan.queries, timeout_s)
        options = [*(proposal.queries if proposal else []), wording.keywords(plan.question)]
        tried = {"".join(query.lower().split()) for query in plan.queries}
        untried = [query for query in options if query and "".join(query.lower().split()) not in tried]
        return [query[:_MAX_QUERY_CHARS] for query in untried[:1]]

    def _propose(self, question: str, tried: Sequence[str], timeout_s: float) -> _Proposal | None:
        if self.asker is None:
            return None
        history = [[asked[:300], answer[:300]] for asked, answer in self.exchanges[-3:]]
        data = {"question": Question(question).gist, "history": history, "tried": list(tried)}

        def fault(proposal: _Proposal) -> str:
            if proposal.search and not distinct(proposal.queries):
                return "its answer was empty"
            too_long = any(len(query) > _MAX_QUERY_CHARS for query in proposal.queries)
            return "its answer was too long" if too_long else invented(" ".join(proposal.queries), str(data))

        options = {"max_queries": self.settings.max_queries, "both_languages": self.settings.both_languages}
        return self.asker.ask([Ask(_PLAN, data | options, 150, fault)], timeout_s)[0]
