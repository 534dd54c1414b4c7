"""A node postprocessor for LlamaIndex."""

from typing import Any

from ..settings import Budget
from .common import excerpts, extra, unmetered

with extra("llama-index"):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import NodeWithScore, QueryBundle


class BudgetPostprocessor(BaseNodePostprocessor):
    """Gives copies of the nodes that the query needs, cut to what it needs. Nodes without text pass unchanged."""

    budget: Budget

    def __init__(self, budget: Budget | dict[str, Any] | None = None, **fields: Any) -> None:
        own = Budget(**budget) if isinstance(budget, dict) else budget  # as `from_dict` gives it
        super().__init__(**fields | {"budget": unmetered(own, "a node postprocessor")})

    @classmethod
    def class_name(cls) -> str:
        return cls.__name__

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if self.budget.shadow or query_bundle is None or not query_bundle.query_str.strip():
            return nodes
        texts = [(scored.node.get_content(), scored.node.metadata) for scored in nodes]
        kept = excerpts(query_bundle.query_str, texts, self.budget)
        return [
            _with_text(scored, kept[place].text) if place in kept else scored
            for place, scored in enumerate(nodes)
            if place in kept or not texts[place][0].strip()
        ]


def _with_text(scored: NodeWithScore, text: str) -> NodeWithScore:
    result = scored.model_copy(deep=True)
    result.node.set_content(text)
    return result
