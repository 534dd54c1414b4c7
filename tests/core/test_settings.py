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
    expected = Budget(
        deployment="free", max_results=5, max_input_tokens=2000, history={"recall": False, "summary_tokens": 50}
    )
    assert Budget.from_file(tmp_path / "b.toml", "free") == expected


@pytest.mark.parametrize(
    ("text", "deployment", "message"),
    [
        (TOML, "pro", "no deployment 'pro'; it has default, free"),
        (TOML + "max_turn = 3", "free", "deployments.free: unknown key 'max_turn'; did you mean 'max_turns'"),
        (TOML + "recall = true", "free", "did you mean 'history.recall'"),
        (TOML + "max_turns = -1", "free", "max_turns: Input should be greater"),
        (TOML + "models.o3.max_turn = 1", "free", "models.o3: unknown key 'max_turn'; did you mean 'max_turns'"),
        (TOML + 'tools.fetch.compres = "never"', "free", "did you mean 'tools.fetch.compress'"),
        (TOML + 'preset = "brief"', "free", "preset: use 'concise'"),
        (TOML + 'spend.time_zone = "Mars"', "free", "not a time zone"),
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
        "Alert",
        "Budget",
        "BudgetError",
        "CannotFit",
        "Compression",
        "Excerpt",
        "Fitted",
        "InvalidRequest",
        "Ranker",
        "Report",
        "SpendLimitReached",
        "compress",
        "count",
        "expand",
        "expand_tool",
        "fit",
        "search",
        "wrap",
    ]
    assert ctxbudget.search.__all__ == ["Cited", "Plan", "SearchResult", "Searcher", "cite"]


@pytest.mark.parametrize(
    ("variable", "message"),
    [("CTXBUDGET__DEFAULT__MAX_TURN", "did you mean 'max_turns'"), ("CTXBUDGET__MAX_TURNS", "DEPLOYMENT__KEY")],
)
def test_a_mistake_in_the_environment_names_the_variable(monkeypatch, variable, message):
    monkeypatch.setenv(variable, "3")
    with pytest.raises(BudgetError, match=f"{variable}: .*{message}"):
        Budget.from_file(None)


def test_the_closest_pattern_wins_and_an_empty_table_changes_nothing(tmp_path):
    default = '[deployments.default]\nmodels."gpt-*".max_turns = 9\ntools."*".compress = "always"\nper_user.tokens_per_day = 5\n'
    (tmp_path / "b.toml").write_text(
        default
        + '[deployments.free]\nmodels.gpt-4o.max_turns = 1\ntools.cat.compress = "never"\n[deployments.free.per_user]'
    )
    free = Budget.from_file(tmp_path / "b.toml", "free")
    assert (
        free.for_model("gpt-4o").max_turns,
        free.for_model("gpt-5").max_turns,
        free.for_tool("cat").compress,
        free.per_user.tokens_per_day,
    ) == (1, 9, "never", 5)
