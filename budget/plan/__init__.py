"""Decide what to send of a conversation. Nothing here knows a provider's format."""
