"""An agent middleware and a document compressor for LangChain."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ctxbudget.clients.driving import result_of, result_of_async
from ctxbudget.clients.wrapper import Wrapper
from ctxbudget.report import Report
from ctxbudget.settings import Budget
from ctxbudget.spend import Alert
from ctxbudget.wire import CONTROL_KEY
from ctxbudget.wire.fields import dicts

from .common import extra, texts_to_send, unmetered

with extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.documents import BaseDocumentCompressor, Document

    from .langchain_messages import life_of
    from .langchain_models import pinning, with_wrapped_clients


class BudgetCompressor(BaseDocumentCompressor):
    """Gives copies of the documents that the query needs, cut to what it needs."""

    _budget: Budget

    def __init__(self, budget: Budget | None = None) -> None:
        super().__init__()
        self._budget = unmetered(budget, "a document compressor")

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Any = None
    ) -> Sequence[Document]:
        given = [(document.page_content, document.metadata) for document in documents]
        kept = texts_to_send(query, given, self._budget, "LangChain documents")
        return [documents[i].model_copy(update={"page_content": text}, deep=True) for i, text in kept.items()]


class BudgetMiddleware(AgentMiddleware):
    """Fits each call of any chat model, and leaves the agent's state whole. It takes the arguments of `wrap`."""

    def __init__(
        self,
        budget: Budget | Callable[[], Budget] | None = None,
        *,
        on_report: Callable[[Report], object] | None = None,
        on_alert: Callable[[Alert], object] | None = None,
        record: str | Path | None = None,
    ) -> None:
        super().__init__()
        self._wrapper = Wrapper(budget, on_report, on_alert, record)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if model := with_wrapped_clients(request.model, self._for(request), is_async=False):
            return handler(request.override(model=model))
        return result_of(life_of(self._wrapper, request, handler))

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if model := with_wrapped_clients(request.model, self._for(request), is_async=True):
            return await handler(request.override(model=model))
        return await result_of_async(life_of(self._wrapper, request, handler))

    def _for(self, request: Any) -> Wrapper:
        pinned = [message for message in request.messages if message.additional_kwargs.get(CONTROL_KEY) == "pin"]
        # A provider's adapter may join a message's blocks, trim its text, or parse it.
        texts = {text for m in pinned for text in (str(m.text), *(block.get("text") for block in dicts(m.content)))}
        texts |= {getattr(message, "tool_call_id", None) for message in pinned}
        marks = {
            variant for text in texts if isinstance(text, str) and text.strip() for variant in (text, text.strip())
        }
        return self._wrapper.changing(pinning(marks)) if marks else self._wrapper
