"""Look a model up in genai-prices, under any of the names that it goes by. Only its bundled data is read."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class Listing(NamedTuple):
    info: "ModelInfo"
    is_resold: bool  # another host serves it so, which says little of the one in use


def bare_name(model: str) -> str:
    """Also with the dot that the name of a deployment cannot hold, as in "gpt-41" and "gpt-4-1-mini"."""
    return re.sub(r"^gpt-([45])-?(\d)\b", r"gpt-\1.\2", model.lower().removeprefix("ft:").rpartition("/")[2])


@lru_cache(1024)
def listings(model: str, server: str = "") -> tuple[Listing, ...]:
    """That of the server at this URL first, then the maker's, then a reseller's."""
    from genai_prices.data_snapshot import get_snapshot  # slow to import

    snapshot, name, found = get_snapshot(), bare_name(model), []
    names = list(dict.fromkeys((model, name, name.partition(":")[0])))
    hosts = [provider.id for provider in snapshot.providers if re.match(provider.api_pattern, server)][:1]
    direct = [(provider, candidate) for provider in (*hosts, None) for candidate in names]
    if re.search(r"^sonar|^[a-z-]+\.[a-z]|@", name):
        direct += [("aws", name), ("google", name), ("perplexity", name)]
    resold = [("openrouter", f"{maker}{name}") for maker in ("qwen/", "z-ai/")] + [("openrouter", model)]
    for provider, candidate in direct + resold:
        try:
            info = snapshot.find_provider_model(candidate, None, provider, None)[1]
        except LookupError:
            continue
        found.append(Listing(info, (provider, candidate) not in direct))
    return tuple(found)


def is_other_model(served: str, asked: str, server: str) -> bool:
    """Whether a reply names a listed model that the request's name does not lead to, as behind an alias."""
    theirs, ours = listings(served, server), listings(asked, server)
    is_less_exact = served.lower() in asked.lower() and bool(ours)  # Bedrock's ids hold a region, which has a price
    return bool(theirs) and not is_less_exact and not (ours and ours[0].info is theirs[0].info)
