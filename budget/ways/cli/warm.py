"""Fetch everything that a budget would otherwise fetch, or do without, later."""

import contextlib
import threading
from pathlib import Path

from ctxbudget.compressors.ranking import models
from ctxbudget.counting.tokenizers import tokenizer
from ctxbudget.errors import BudgetError
from ctxbudget.kit import scorer_for
from ctxbudget.settings import Budget

_HUB_WAIT_S, _TIKTOKEN_WAIT_S = 120, 10


def fetch(budget: Budget, to: Path | None) -> None:
    models.patience_s = _HUB_WAIT_S
    scorer = scorer_for(budget)
    scorer.load()
    if scorer.warnings:
        raise BudgetError("not all models could be fetched. HF_ENDPOINT names a mirror; ranking.vectors names a folder")
    print(f"The {scorer.name} ranker is ready.")
    if name := budget.model.tokenizer:
        _fetch_tokenizer(name)
    if to:
        try:
            models.word_vectors(budget.ranking.vectors, download=True).write_compact(to)
        except (OSError, models.Unavailable) as error:
            raise BudgetError(f"cannot write the word vectors to {to}: {error}") from None
        print(f"Wrote {to}. Copy it to the other host, and set ranking.vectors to its path there.")


def _fetch_tokenizer(name: str) -> None:
    with contextlib.suppress(BudgetError):
        tokenizer(name)
        return
    if "/" not in name:
        _fetch_tiktoken(name)
    else:
        try:
            models.locate(name, ["tokenizer.json"], download=True)
        except Exception as error:
            raise BudgetError(f"cannot fetch the tokenizer {name!r}: {' '.join(str(error).split())}") from None
    tokenizer(name)


def _fetch_tiktoken(name: str) -> None:
    import tiktoken

    def download() -> None:
        with contextlib.suppress(Exception):  # loading it afterwards says what is wrong
            tiktoken.get_encoding(name)

    thread = threading.Thread(target=download, daemon=True)  # tiktoken sets no timeout of its own
    thread.start()
    thread.join(_TIKTOKEN_WAIT_S)
