"""`compare`: a sampled call is answered twice uncut and once cut. The later answers are judged against the first."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import track
from rich.table import Table

from ctxbudget import Budget, BudgetError
from ctxbudget.calls.failures import refusal_in
from ctxbudget.counting.prices import Tariff, Usage
from ctxbudget.journal import views
from ctxbudget.kit import scorer_for
from ctxbudget.plan.labels import label

from ..answering import CapReached, Said, Server, Spend, answer, off_the_books
from ..audit import confidence
from . import judging
from .sampling import Case, for_arm, sampled, whole_text

_ARMS = ("uncut", "again", "cut")
_WORDS = {1: "better", 0: "same", -1: "worse"}
_USUAL_OUTPUT, _PROMPT_TOKENS, _VERDICT_TOKENS = 500, 200, 100
_WORST_SHOWN, _SHOWN_CHARS = 5, 300
_OF_ONE_REQUEST = (400, 413, 422)  # any other refusal would meet all that follow


class Judge(NamedTuple):
    server: Server
    model: str
    is_elsewhere: bool


class Progress:
    """Each reply and charge is appended to a file at once, so that a run that was stopped pays for nothing twice."""

    def __init__(self, path: Path, spend: Spend) -> None:
        self._path, self._said = path, dict[str, Said]()
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):  # a line that a stop has cut short
                if "said" in (row := json.loads(line)):
                    self._said[row["key"]] = Said(*row["said"])
                else:
                    spend.charge(row["tokens"], row["usd"])
        spend.on_charge = lambda tokens, usd: self._append({"tokens": tokens, "usd": usd})

    def once(self, key: object, ask: Callable[[], Said]) -> Said:
        if (name := _digest(key)) not in self._said:
            self._said[name] = ask()
            self._append({"key": name, "said": self._said[name]})
        return self._said[name]

    def _append(self, row: dict[str, Any]) -> None:
        with _private(self._path, "a") as file:
            file.write(f"\n{json.dumps(row)}")


def run(
    path: Path,
    given: Budget,
    server: Server,
    judge: Judge,
    model: str,
    most: int,
    spend: Spend,
    out: Path,
    console: Console,
) -> None:
    scorer_for(budget := off_the_books(given)).load()
    cases, passed = sampled(path, budget, model, most)
    for reason, calls in passed.items():
        console.print(f"Calls that were passed over because they {reason}: {calls:,}.")
    if not cases:
        raise BudgetError(f"{path}: it has no call that this budget cuts and that can be asked again")
    tokens, usd = _estimate(cases, judge, budget, server.url)
    price = "at a price that is not known" if usd is None else f"or ${usd:,.2f} without a cache"
    console.print(
        f"{len(cases):,} calls, each with 3 answers and up to 4 verdicts, take about {tokens:,} tokens, {price}."
    )
    if spend.max_usd is None and spend.max_tokens is None:
        return console.print("Nothing was sent. To go ahead, give a cap with --max-usd or --max-tokens.")
    out.mkdir(parents=True, exist_ok=True)
    progress, results, stop = Progress(out / "compare.progress.jsonl", spend), list[dict[str, Any]](), ""
    for case in track(cases, "comparing", transient=True):
        try:
            results.append(_compared(case, budget, server, judge, spend, progress))
        except (CapReached, KeyboardInterrupt) as error:
            stop = "the cap was reached" if isinstance(error, CapReached) else "it was interrupted"
        except BudgetError:
            raise
        except Exception as error:
            status = (refusal_in(error) or [None])[0]
            results += [{"line": case.line, "error": f"HTTP {status}"}] * (status in _OF_ONE_REQUEST)
            stop = "" if status in _OF_ONE_REQUEST else _failure(error, status)
        if stop:
            break
    if stop and not results:  # the result of an earlier run stays
        raise BudgetError(f"nothing was compared, as {stop}")
    outcome = _outcome(results) | {
        "sampled": len(cases),
        "usd": spend.usd,
        "tokens": spend.tokens,
        "stopped": stop or None,
    }
    with _private(out / "compare.json", "w") as file:
        json.dump(outcome, file, indent=1)
    _show(outcome, console)
    console.print(f"Wrote {out / 'compare.json'}, which has every answer and verdict.")
    if stop:
        raise BudgetError(f"it stopped early, as {stop}. Run it again with the same --out to go on")


def _failure(error: Exception, status: int | None) -> str:
    hints = {401: "--key-env", 403: "--key-env", 404: "the model's name, and that the URL ends in its version"}
    request, hint = getattr(error, "request", None), hints.get(status or 0, "" if status else "the URL")
    where = f"{request.url.host}{request.url.path}" if request else "the server"
    return f"{where} failed: {str(error)[:_SHOWN_CHARS].rstrip('.')}" + f". Check {hint}" * bool(hint)


def _estimate(cases: list[Case], judge: Judge, budget: Budget, url: str) -> tuple[int, float | None]:
    bills: list[tuple[Usage, Tariff]] = []
    for case in cases:
        whole, model = case.reading.conversation.tokens, case.reading.target.model
        output = min(case.reading.conversation.output_tokens or _USUAL_OUTPUT, _USUAL_OUTPUT)
        tariff = Tariff(model, budget.for_model(model).prices, url)
        of_judge = Tariff(judge.model, server=judge.server.url) if judge.model else tariff
        bills += [(Usage(tokens, output), tariff) for tokens in (whole, whole, case.tokens_cut)]
        bills += [(Usage(whole + 2 * output + _PROMPT_TOKENS, _VERDICT_TOKENS), of_judge)] * 4
    prices = [tariff.usd(usage) for usage, tariff in bills]
    return sum(usage.tokens for usage, _ in bills), None if None in prices else sum(filter(None, prices))


def _compared(
    case: Case, budget: Budget, server: Server, judge: Judge, spend: Spend, progress: Progress
) -> dict[str, Any]:
    reading, wire = case.reading, case.reading.wire

    def answered(arm: str) -> Said:
        request, settings = for_arm(case, arm), budget if arm == "cut" else reading.target.kit.screen
        ask = lambda: answer(server, request, wire.name, budget, spend, is_cut=arm == "cut")  # noqa: E731
        return progress.once([server.url, request, repr(settings)], ask)

    def judged(first: str, second: str) -> str:
        api = "chat" if judge.is_elsewhere else wire.name
        asked = judging.request(api, judge.model or reading.target.model, judging.prompt(conversation, first, second))
        settings = Budget() if judge.model else Budget(prices=reading.target.kit.budget.prices)
        return progress.once(
            [judge.server.url, asked], lambda: answer(judge.server, asked, api, settings, spend, False)
        ).text

    said, conversation = {arm: answered(arm) for arm in _ARMS}, views.messages(whole_text(case), wire)
    result: dict[str, Any] = {"line": case.line, "question": label(reading.conversation, reading.target.kit).turn.asked}
    result |= {"answers": {arm: one._asdict() for arm, one in said.items()}, "scores": {}, "reasons": {}}
    for arm in _ARMS[1:]:
        pair = said[arm].text, said["uncut"].text
        reasons = result["reasons"][arm] = [judged(*pair), judged(*pair[::-1])] if pair[0] != pair[1] else []
        forward, backward = map(judging.preference, reasons) if reasons else (0, 0)
        if forward is None or backward is None:
            return result | {"error": "the judge gave no verdict"}
        result["scores"][arm] = forward - backward  # a judge that only favours a place cancels itself out
    return result


def _outcome(results: list[dict[str, Any]]) -> dict[str, Any]:
    judged = sorted(
        (one for one in results if "error" not in one), key=lambda one: (one["scores"]["cut"], -one["scores"]["again"])
    )
    signs = {arm: [(one["scores"][arm] > 0) - (one["scores"][arm] < 0) for one in judged] for arm in _ARMS[1:]}
    outcome: dict[str, Any] = {
        arm: {word: found.count(sign) for sign, word in _WORDS.items()} for arm, found in signs.items()
    }
    # For each call, 1 if only the cut answer was worse, and -1 if only the second uncut one was.
    extra = [(cut < 0) - (again < 0) for cut, again in zip(signs["cut"], signs["again"], strict=True)]
    low, high = (2 * end - 1 for end in confidence.interval([(one + 1) / 2 for one in extra]))
    outcome["extra_worse"] = {"share": fmean(extra), "low": low, "high": high} if judged else None
    tokens = {arm: sum(one["answers"][arm]["tokens"] for one in judged) for arm in _ARMS}
    outcome["tokens_saved"] = 1 - 2 * tokens["cut"] / (tokens["uncut"] + tokens["again"]) if tokens["uncut"] else None
    return outcome | {"calls": judged, "not_judged": [one for one in results if "error" in one]}


def _show(outcome: dict[str, Any], console: Console) -> None:
    table = Table("against the first uncut answer", *_WORDS.values())
    for arm, name in (("cut", "the cut answer"), ("again", "the model's own second try, uncut")):
        table.add_row(name, *map(str, outcome[arm].values()))
    console.print(table)
    if extra := outcome["extra_worse"]:
        console.print(
            f"Over {len(outcome['calls']):,} calls, cutting changed the share of worse answers by "
            f"{extra['share']:+.1%}, with a {confidence.LEVEL:.0%} interval of "
            f"{extra['low']:+.1%} to {extra['high']:+.1%}. "
            f"It saved {outcome['tokens_saved'] or 0:.1%} of their tokens, with expansions counted.",
            highlight=False,
        )
    for reason, calls in Counter(one["error"] for one in outcome["not_judged"]).items():
        console.print(f"Calls that were not judged ({reason}): {calls:,}.")
    for one in [one for one in outcome["calls"] if one["scores"]["cut"] < 0][:_WORST_SHOWN]:
        console.print(f"\nLine {one['line']}: {_brief(one['question'])}", style="bold", highlight=False)
        texts = {arm: one["answers"][arm]["text"] for arm in ("uncut", "cut")} | {
            "judge, with the cut one as A": one["reasons"]["cut"][0]
        }
        console.print(*(f"  {name}: {_brief(text)}" for name, text in texts.items()), sep="\n", highlight=False)
    console.print(f"\nSpent so far: {outcome['tokens']:,} tokens, ${outcome['usd']:.4f}.")


def _brief(text: str) -> str:
    """A reply must not be able to steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:_SHOWN_CHARS])


def _private(path: Path, mode: str) -> Any:
    return open(path, mode, encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))


def _digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()
