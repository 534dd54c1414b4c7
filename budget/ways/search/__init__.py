"""A guard around an agent's search tool, so that needless searches are never made."""

from .citations import Cited, cite
from .plans import Plan
from .searcher import Searcher, SearchResult

__all__ = ["Cited", "Plan", "SearchResult", "Searcher", "cite"]
