"""Look a model up in genai-prices, under any of the names that it goes by. Only its bundled data is read."""

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


def bare_name(model: str) -> str:
    return model.lower().removeprefix("ft:").rpartition("/")[2]


@lru_cache(1024)
def listings(model: str) -> "tuple[ModelInfo, ...]":
    """The maker's own first, then a reseller's."""
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    name, found = bare_name(model), []
    names = list(dict.fromkeys((model, name, name.partition(":")[0])))
    resold = [("openrouter", f"{maker}{name}") for maker in ("qwen/", "z-ai/")] + [("openrouter", model)]
    for provider, candidate in [*((None, candidate) for candidate in names), *resold]:
        try:
            found.append(get_snapshot().find_provider_model(candidate, None, provider, None)[1])
        except LookupError:
            continue
    return tuple(found)
