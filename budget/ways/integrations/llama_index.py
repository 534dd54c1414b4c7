"""A node postprocessor for LlamaIndex."""

from typing import Any

from ctxbudget.calls.recording import recorder_at
from ctxbudget.settings import Budget

from .common import extra, texts_to_send, unmetered

with extra("llama-index"):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import NodeWithScore, QueryBundle

    from .llama_index_recording import listen, record_at_its_answer


class BudgetPostprocessor(BaseNodePostprocessor):
    """Gives copies of the nodes that the query needs, cut to what it needs. Nodes without text pass unchanged."""

    budget: Budget

    def __init__(self, budget: Budget | dict[str, Any] | None = None, **fields: Any) -> None:
        given = Budget(**budget) if isinstance(budget, dict) else budget  # as `from_dict` gives it
        super().__init__(**fields | {"budget": unmetered(given, "a node postprocessor", records=True)})
        if recorder_at(self.budget.record):
            listen()

    @classmethod
    def class_name(cls) -> str:
        return cls.__name__

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        texts = [(scored.node.get_content(), scored.node.metadata) for scored in nodes]
        kept = texts_to_send(
            question := query_bundle.query_str if query_bundle else "", texts, self.budget, "LlamaIndex"
        )
        if question and self.budget.record:
            record_at_its_answer(self.budget, question, texts, kept)
        return [
            _with_text(scored, kept[place]) if kept.get(place, texts[place][0]) != texts[place][0] else scored
            for place, scored in enumerate(nodes)
            if place in kept or not texts[place][0].strip()
        ]


def _with_text(scored: NodeWithScore, text: str) -> NodeWithScore:
    result = scored.model_copy(deep=True)
    result.node.set_content(text)
    return result
