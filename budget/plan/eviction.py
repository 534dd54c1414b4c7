"""The plan of last resort, for when our own code has failed: no reading of results, and no ranking."""

from ctxbudget.compressors import exact
from ctxbudget.history.edits import Count, Edits
from ctxbudget.history.turns import Message, group


def evict(messages: list[Message], tokens: int, count: Count) -> Edits:
    """The oldest turns go, then tool output is cut. The result may still be too large."""
    edits = Edits(count)
    edits.keep(messages)
    excess = edits.tokens(messages) - tokens
    for turn in group(messages)[:-1]:
        if excess > 0 and not turn.pinned:
            for message in turn:
                excess -= message.tokens
                del edits.texts[message.index]
            edits.explain(turn, "evicted", "plain eviction after an internal error")
    outputs = [m for m in messages if m.role == "tool" and m.index in edits.texts and not m.pinned]
    texts = [text for message in outputs for text in message.texts if not text.locked]
    if excess > 0 and texts:
        share = (sum(text.tokens for text in texts) - excess) // len(texts)
        for message in outputs:
            edits.texts[message.index] = [
                t.text if t.locked else exact.cut(t.text, share, count) for t in message.texts
            ]
            edits.explain([message], "cut", "a plain cut after an internal error")
    return edits
