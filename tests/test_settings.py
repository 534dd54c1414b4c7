import pydantic
import pytest

import ctxbudget
from ctxbudget import Budget, BudgetError

TOML = """
[deployments.default]
max_results = 5
history.recall = false

[deployments.free]  # 免费
max_input_tokens = 2000
history.summary_tokens = 50
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_deployments_inherit_from_default(tmp_path, encoding):
    (tmp_path / "b.toml").write_text(TOML, encoding=encoding, newline="\r\n")
    expected = Budget(max_results=5, max_input_tokens=2000, history={"recall": False, "summary_tokens": 50})
    assert Budget.from_file(tmp_path / "b.toml", "free") == expected


@pytest.mark.parametrize(
    ("text", "deployment", "message"),
    [
        (TOML, "pro", "no deployment 'pro'; it has default, free"),
        (TOML + "max_turn = 3", "free", "deployments.free: unknown key 'max_turn'; did you mean 'max_turns'"),
        (TOML + "recall = true", "free", "did you mean 'history.recall'"),
        (TOML + "max_turns = -1", "free", "max_turns: Input should be greater"),
        ("max_turns = 3", "default", r"\[deployments.NAME\]"),
        ("[deployments", "default", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, text, deployment, message):
    (tmp_path / "b.toml").write_text(text, encoding="utf-8")
    with pytest.raises(BudgetError, match=f"b.toml: .*{message}"):
        Budget.from_file(tmp_path / "b.toml", deployment)


@pytest.mark.parametrize(
    "settings", [{"max_token": 5}, {"ranker": "best"}, {"ranker": 3}, {"max_input_tokens": 0}, {"window": {"size": 1}}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(pydantic.ValidationError):
        Budget(**settings)


def test_a_budget_is_frozen_and_replace_makes_another():
    budget = Budget(history={"recall": False})
    with pytest.raises(pydantic.ValidationError):
        budget.max_turns = 3
    assert budget.replace(history={"summary_tokens": 9}) == Budget(history={"recall": False, "summary_tokens": 9})


def test_the_public_names():
    assert ctxbudget.__all__ == [
        "Budget",
        "BudgetError",
        "CannotFit",
        "Fitted",
        "InvalidRequest",
        "Ranker",
        "Report",
        "count",
        "fit",
        "wrap",
    ]
