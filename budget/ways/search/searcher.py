"""The Searcher: gate, plan, search, sift, and write the tool message."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from cachetools import LRUCache

from ctxbudget.compressors.cache import Lock
from ctxbudget.compressors.documents import Document, merge_texts, normal_url
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading.masking import mask
from ctxbudget.counting.prices import Tariff
from ctxbudget.errors import BudgetError, SpendLimitReached
from ctxbudget.helper.asking import Asker
from ctxbudget.kit import scorer_for
from ctxbudget.settings import Budget
from ctxbudget.spend import NEARLY_SPENT, Account, Alert
from ctxbudget.threads import off_loop
from ctxbudget.wire import wire_named

from . import addresses, messages, sifting, wording
from .flights import Documents, Flights, call
from .plans import Plan, Planning

Backend = Callable[[str], Any]
Status = Literal["ok", "weak", "empty", "skipped", "limit", "timeout", "failed"]

log = logging.getLogger("ctxbudget")

_HELPER_SHARE = 0.4  # of the time that is left
_TOOL_DESCRIPTION = "Search for recent events and outside facts. Cite results as [n]."
_USUAL_RESULTS = 20


@dataclass(frozen=True)
class SearchResult:
    """`text` is the tool message, whatever the status. `data` holds the uncut results, numbered as in it."""

    status: Status
    data: list[Document]
    error: str | None
    text: str
    plan: Plan
    tokens_before: int = 0  # of all that the backends returned
    tokens_after: int = 0  # of `text`


@dataclass
class _Run:
    """One search under way."""

    deadline: float
    user: str | None
    conversation: Hashable
    loop: asyncio.AbstractEventLoop | None
    found: list[Document] = field(default_factory=list)
    errors: list[tuple[Status, str]] = field(default_factory=list)

    @property
    def audience(self) -> Hashable:
        """Who may be given its results again. With no user named, each conversation may be another person's."""
        return self.chat if self.user is None else self.user

    @property
    def chat(self) -> Hashable:
        """Two users may give their conversations the same name."""
        return None if self.conversation is None else (self.user, self.conversation)

    @property
    def seconds_left(self) -> float:
        return max(0.001, self.deadline - time.monotonic())


class Searcher:
    """Guards `backend(query)`, which may be sync or async and return any search reply, or a dict of such by name.

    `route` says how several are used: "fallback" goes on to the next only while the results are poor, "fuse" asks all,
    and a function of the question names those to ask. `fetch(url)` reads the top pages. `accept(result)` is a filter.
    """

    def __init__(
        self,
        backend: Backend | Mapping[str, Backend],
        budget: Budget | None = None,
        *,
        route: Literal["fallback", "fuse"] | Callable[[str], Sequence[str]] = "fallback",
        fetch: Backend | None = None,
        accept: Callable[[Document], bool] | None = None,
        on_alert: Callable[[Alert], object] | None = None,
    ) -> None:
        self._backends = dict(backend) if isinstance(backend, Mapping) else {"search": backend}
        self._budget = Budget() if budget is None else budget
        if not self._backends or not all(map(callable, self._backends.values())):
            raise BudgetError("backend must be a function of the query, or a dict of such functions by name")
        if not isinstance(self._budget, Budget) or not (callable(route) or route in ("fallback", "fuse")):
            raise BudgetError('budget must be a ctxbudget.Budget, and route "fallback", "fuse" or a function')
        self._route, self._fetch, self._accept, self._on_alert = route, fetch, accept, on_alert
        self._flights = Flights(self._budget.search.concurrency, self._budget.search.cache_s)
        self._numbers: LRUCache[Hashable, dict[int, int]] = LRUCache(10_000)
        self._lock = Lock()
        # Load the models now, so that loading does not eat into the first search's time.
        scorer_for(self._budget).load()
        messages.tokens(wording.keywords("预热"), self._budget)

    @staticmethod
    def tool(api: str = "chat") -> dict[str, Any]:
        """A schema for function calling. Answer a call with `search(arguments["query"]).text`."""
        query = {"type": "string", "description": "The question, in full."}
        about = {"name": "web_search", "description": _TOOL_DESCRIPTION}
        return wire_named(api).tool(about, {"type": "object", "properties": {"query": query}, "required": ["query"]})

    def search(
        self, question: str, history: Sequence[Any] = (), *, user: str | None = None, conversation: Hashable = None
    ) -> SearchResult:
        """Search for `question`, if it needs a search. This never raises.

        `history` is the earlier messages. Within one `conversation`, results are numbered on from the earlier searches,
        and no query runs twice. Replies are cached for each `user` apart.
        """
        run = _Run(time.monotonic() + self._budget.search.timeout_s, user, conversation, None)
        return self._guarded(question, history, run)

    async def search_async(
        self, question: str, history: Sequence[Any] = (), *, user: str | None = None, conversation: Hashable = None
    ) -> SearchResult:
        run = _Run(time.monotonic() + self._budget.search.timeout_s, user, conversation, asyncio.get_running_loop())
        return await off_loop(lambda: self._guarded(question, history, run))

    def _guarded(self, question: str, history: Sequence[Any], run: _Run) -> SearchResult:
        helper = self._budget.helper
        asker = Asker(helper) if helper and "search" in helper.tasks else None
        plan = Plan(str(question), (), "it could not be planned", 0.0)
        try:
            if not isinstance(question, str):
                raise BudgetError(f"the question must be a string, not {type(question).__name__}")
            frugal = self._is_nearly_spent(run, "searches")
            helps = asker and not frugal and not self._is_nearly_spent(run, "tokens", "usd")
            planning = Planning(messages.exchanges(history, question), self._budget.search, asker if helps else None)
            plan = planning.plan(question, _HELPER_SHARE * run.seconds_left)
            if not plan.queries:
                return SearchResult("skipped", [], None, messages.notice("skipped", question), plan)
            if frugal and len(plan.queries) > 1:
                plan = replace(plan, queries=(plan.question,))
            return self._search(plan, None if frugal else planning, run)
        except Exception as error:
            self._note(run, "the search", error)
            return SearchResult("failed", [], run.errors[-1][1], messages.notice("failed", str(question)), plan)
        finally:
            if asker:
                self._charge(asker, run)

    def _search(self, plan: Plan, planning: Planning | None, run: _Run) -> SearchResult:
        names, route = list(self._backends), self._route
        groups = (
            [list(route(plan.question))] if callable(route) else [names] if route == "fuse" else [[n] for n in names]
        )
        missing, asked = list(plan.queries), len(plan.queries)
        for group in groups:
            # A backend that hangs must leave time for its fallback.
            self._ask(group, missing, run, 1 if group is groups[-1] else 0.5)
            documents, missing = self._sift(plan, run)
            if not missing:
                break
        relevant = len(missing) < asked
        is_poor = not relevant and not run.errors
        if is_poor and planning and (again := planning.reword(plan, _HELPER_SHARE * run.seconds_left)):
            self._ask(groups[-1], again, run, 1)
            plan = replace(plan, queries=(*plan.queries, *again))
            documents, missing = self._sift(plan, run)
            relevant, missing = len(missing) < len(plan.queries), []
        error = "; ".join(dict.fromkeys(message for _, message in run.errors)) or None
        if not documents:
            status = run.errors[-1][0] if run.errors else "empty"
            return SearchResult(status, [], error, messages.notice(status, plan.question), plan)
        question = Question(plan.question, plan.queries)
        documents = self._numbered(self._with_pages(documents, run) if self._fetch else documents, run)
        text = messages.results(documents, len(set(run.found)), question, self._budget)
        text += messages.unanswered(missing, plan.question) if relevant and missing else ""
        before = sum(messages.tokens(f"{s.title} {s.url} {s.text}", self._budget) for s in run.found)
        after = messages.tokens(text, self._budget)
        return SearchResult("ok" if relevant else "weak", documents, error, text, plan, before, after)

    def _ask(self, names: Sequence[str], queries: Sequence[str], run: _Run, share: float) -> None:
        deadline = time.monotonic() + share * run.seconds_left
        queries = [mask(query) if self._budget.search.mask_queries else query for query in queries]
        works = {
            (name, " ".join(query.casefold().split()).strip("?？。.")): partial(
                self._metered, self._backends[name], query, deadline, run
            )
            for name in names
            for query in queries
        }
        for (name, _), outcome in zip(works, self._gather(works, deadline, run), strict=True):
            if isinstance(outcome, BaseException):
                self._note(run, f"the backend {name!r}", outcome)
            else:
                run.found += outcome

    def _gather(
        self, works: Mapping[Any, Callable[[], Documents]], deadline: float, run: _Run
    ) -> list[Documents | BaseException]:
        audience = None if self._budget.search.share_cache else run.audience
        futures = [self._flights.start((audience, key), work, deadline) for key, work in works.items()]
        wait(futures, max(0, deadline - time.monotonic()))
        return [future.exception() or future.result() if future.done() else TimeoutError() for future in futures]

    def _metered(self, backend: Backend, query: str, deadline: float, run: _Run) -> Documents:
        account = Account(self._budget, run.user, self._on_alert)
        account.reserve({"searches": 1})
        account.settle({"searches": 1})  # settled before the call, since a failed search may be billed too
        return sifting.read(call(backend, query, deadline, run.loop))

    def _sift(self, plan: Plan, run: _Run) -> tuple[list[Document], list[str]]:
        question = Question(plan.question, plan.queries)
        documents = sifting.allowed(run.found, self._budget, self._accept)
        return sifting.best(
            documents, question, scorer_for(self._budget, download=False), self._budget.max_results or _USUAL_RESULTS
        )

    def _with_pages(self, documents: list[Document], run: _Run) -> list[Document]:
        allowed = self._budget.search.private_hosts

        def read(url: str) -> Documents:
            if addresses.leads_inside(url, allowed):
                raise addresses.PrivateAddress
            return sifting.read(self._fetch and call(self._fetch, url, run.deadline, run.loop), url)

        urls = [document.url for document in documents if addresses.looks_public(document.url, allowed)]
        works = {url: partial(read, url) for url in urls[: self._budget.search.fetch_pages]}
        pages = dict(zip(works, self._gather(works, run.deadline, run), strict=True))
        fuller = []
        for document in documents:
            if isinstance(page := pages.get(document.url, ()), BaseException):
                log.warning("a page could not be fetched (%s); its snippet stands", type(page).__name__)
            elif page:
                text = merge_texts([document.text, *(part.text for part in page)])
                passed = sifting.allowed([replace(document, text=text)], self._budget, self._accept)
                document = passed[0] if passed else document
            fuller.append(document)
        return fuller

    def _numbered(self, documents: list[Document], run: _Run) -> list[Document]:
        with self._lock:
            known = {} if run.chat is None else self._numbers.setdefault(run.chat, {})
            keys = [hash(normal_url(document.url) if document.url else document.text) for document in documents]
            numbers = [known.setdefault(key, len(known) + 1) for key in keys]
        return [replace(document, number=str(number)) for document, number in zip(documents, numbers, strict=True)]

    def _is_nearly_spent(self, run: _Run, *metrics: str) -> bool:
        try:
            return Account(self._budget, run.user).share_spent(*metrics) >= NEARLY_SPENT
        except SpendLimitReached:  # the limit is reached, but go on, since a cached reply costs nothing
            return True

    def _charge(self, asker: Asker, run: _Run) -> None:
        for warning in asker.warnings:
            log.warning("%s", warning)
        if asker.usage.tokens:
            usd = asker.usd(Tariff("", self._budget.prices))
            Account(self._budget, run.user, self._on_alert).settle({"tokens": asker.usage.tokens, "usd": usd})

    def _note(self, run: _Run, what: str, error: BaseException) -> None:
        """The log gets only the kind of error, since its message may quote the query or a key."""
        if isinstance(error, TimeoutError):
            run.errors.append(("timeout", f"{what} timed out"))
        else:
            status: Status = "limit" if isinstance(error, SpendLimitReached) else "failed"
            run.errors.append((status, f"{what}: {type(error).__name__}: {error}"))
        log.warning("%s: %s (%s)", what, run.errors[-1][0], type(error).__name__)
