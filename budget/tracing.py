"""An OpenTelemetry span for each fit, where its API is installed. A span holds figures, and never message text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .report import Report


@cache
def _api() -> Any:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace


@contextmanager
def span(operation: str, model: str = "") -> Iterator[Callable[[Report | dict[str, Any]], None]]:
    """Gives the function that is told of the report, or of other figures."""
    if (trace := _api()) is None:
        yield lambda _: None
        return
    known = {"gen_ai.operation.name": operation} | ({"gen_ai.request.model": model} if model else {})
    with trace.get_tracer("ctxbudget").start_as_current_span(
        f"{operation} {model}".strip(), attributes=known, record_exception=False, set_status_on_exception=False
    ) as opened:
        try:
            yield lambda report: opened.set_attributes(_attributes(report))
        except Exception as error:  # its message may quote the request
            opened.set_attribute("error.type", type(error).__name__)
            opened.set_status(trace.StatusCode.ERROR)
            raise


def _attributes(report: Report | dict[str, Any]) -> dict[str, Any]:
    """Not gen_ai.usage.*, which backends add up as spend."""
    if isinstance(report, dict):
        return {f"ctxbudget.{name}": value for name, value in report.items()}
    names = ("tokens_before", "tokens_after", "window", "ceiling", "expected_kept", "kind", "ranker", "shadow")
    figures = {f"ctxbudget.{name}": value for name in names if (value := getattr(report, name)) is not None}
    is_cut = report.tokens_after < report.tokens_before and not report.shadow
    return figures | ({"gen_ai.conversation.compacted": True} if is_cut else {})
