"""Floors on the evidence that `fit` keeps, each up to about three points under what it keeps of the same cases.

Those figures are in the comments. The caps on tokens are under a tenth over them.
"""

from dataclasses import replace
from functools import cache
from statistics import fmean

import pytest

import ctxbudget
from ctxbudget.benchmarks import cases

CASES_KEPT = {
    "agent-en": 0.85,  # 0.878
    "cross-lingual": 0.94,  # 0.967
    "followup-en": 0.97,  # 1.000
    "history-en": 0.79,  # 0.817
    "history-zh": 0.97,  # 1.000
    "multihop-en": 0.91,  # 0.933
    "news-en": 0.89,  # 0.917
    "twopart-zh": 0.47,  # 0.500
    "web-zh": 0.85,  # 0.883
}
FACTS_KEPT = {
    "chat-en": 0.62,  # 0.638
    "conditions-en": 0.87,  # 0.892
    "conditions-zh": 0.82,  # 0.840
    "explain-en": 0.73,  # 0.755
    "finance-en": 0.97,  # 1.000
    "howto-zh": 0.86,  # 0.873
    "meeting-zh": 0.59,  # 0.617
    "programming-en": 0.84,  # 0.869
    "webcite-en": 0.79,  # 0.802
}


@cache
def subset(folder, suite, most):
    """Evenly spaced, since neighbours share their source."""
    found = cases.load(folder / f"{suite}.jsonl.xz")
    count = min(most, len(found))
    return [found[i * len(found) // count] for i in range(count)]


def facts_kept(case, fitted):
    """A request that is broken keeps nothing."""
    if not cases.is_valid(case, fitted):
        return 0
    return fmean(cases.survives(replace(case, evidence=[fact]), fitted) for fact in case.evidence)


def under_its_ceiling(case):
    fitted = ctxbudget.fit(case.request, ctxbudget.Budget(max_input_tokens=case.budget)).request
    assert ctxbudget.count(fitted) <= case.budget, case.id
    return facts_kept(case, fitted)


def by_default(folder, suites):
    """The share of facts kept in each case, and the mean tokens sent."""
    fitted = [(case, ctxbudget.fit(case.request).request) for suite in suites for case in subset(folder, suite, 20)]
    return [facts_kept(*pair) for pair in fitted], fmean(ctxbudget.count(request) for _, request in fitted)


@pytest.mark.parametrize("suite", CASES_KEPT)
def test_cases_with_few_facts_keep_them_all_under_their_ceilings(data, suite):
    kept = fmean(under_its_ceiling(case) == 1 for case in subset(data / "suites", suite, 60))
    assert kept >= CASES_KEPT[suite]


@pytest.mark.parametrize("suite", FACTS_KEPT)
def test_cases_with_many_facts_keep_their_share_under_their_ceilings(data, suite):
    kept = fmean(under_its_ceiling(case) for case in subset(data / "long", suite, 60))
    assert kept >= FACTS_KEPT[suite]


def test_the_default_budget_keeps_few_facts_in_few_tokens(data):
    shares, tokens = by_default(data / "suites", CASES_KEPT)
    assert fmean(share == 1 for share in shares) >= 0.95  # 0.978
    assert tokens <= 2300  # 2,135 of 7,146


def test_the_default_budget_keeps_many_facts_in_few_tokens(data):
    shares, tokens = by_default(data / "long", FACTS_KEPT)
    assert fmean(shares) >= 0.95  # 0.975
    assert tokens <= 4200  # 3,933 of 8,410
