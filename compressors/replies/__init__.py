"""Find the search results and pages in a text, in whatever form the agent passed them."""

from .finder import Origin, Reply, find_replies

__all__ = ["Origin", "Reply", "find_replies"]
