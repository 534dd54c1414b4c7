"""The record of a fit says of every piece of text whose it is, where it stood, and which spans were sent."""

import pytest
from builders import EVIDENCE, PAGES, QUESTION, SYSTEM, assistant, chat, small_talk, text_of, tool_round, user

import ctxbudget
from ctxbudget.compressors import cache
from ctxbudget.compressors.ranking import Scorer
from ctxbudget.fitting import fit_reading
from ctxbudget.plan.dividing import divide
from ctxbudget.plan.labels import label
from ctxbudget.plan.sizing import size
from ctxbudget.plan.space import space_for
from ctxbudget.plan.writing import write
from ctxbudget.reading import read

STATEMENT = "I use a wheelchair."
REQUEST = chat(
    user(f"{STATEMENT} Where do puffins nest?"),
    *tool_round(PAGES[4:], prefix="old"),
    assistant("On the cliffs."),
    *small_talk(12),
    user(QUESTION),
    *tool_round(PAGES[:4]),
)


def spans_of(piece):
    return [piece.document.text[start:end] for start, end in piece.spans]


@pytest.mark.parametrize("ceiling", [None, 900, 300])
def test_every_span_of_the_record_is_in_the_request(ceiling):
    fitted, record = fit_reading(read(REQUEST, ctxbudget.Budget(max_input_tokens=ceiling)))
    sent, pieces = "\n".join(map(text_of, fitted.request["messages"])), record.pieces()
    assert {piece.message for piece in pieces} == {
        i for i, message in enumerate(REQUEST["messages"]) if text_of(message)
    }
    assert all(span in sent for piece in pieces for span in spans_of(piece)) and all(piece.reason for piece in pieces)
    (ferry,) = (piece for piece in pieces if EVIDENCE in spans_of(piece))
    assert (ferry.owner, ferry.turn, ferry.document.url) == ("tool", 14, PAGES[2]["url"])
    assert [source.url for source in fitted.report.sources] == [page["url"] for page in PAGES[:4]]


def test_it_tells_what_was_left_out_and_what_a_note_quotes():
    pieces = fit_reading(read(REQUEST, ctxbudget.Budget()))[1].pieces()
    system, asked, *old_results = sorted(
        (piece for piece in pieces if piece.message < 4), key=lambda piece: piece.message
    )
    assert (system.owner, spans_of(system)) == ("system", [SYSTEM["content"]])
    assert asked.owner == "user" and STATEMENT in asked.sent and asked.reason.startswith("evicted")
    assert len(old_results) == len(PAGES[4:]) and not all(piece.spans for piece in old_results)


def test_results_and_history_are_ranked_while_sizing_and_not_after(monkeypatch):
    cache.forget()
    reading = read(REQUEST, ctxbudget.Budget(max_input_tokens=900))
    sources = label(reading.conversation, reading.target.kit)
    sizes = size(sources, space_for(reading, sources))
    rank, later = Scorer.rank, []
    monkeypatch.setattr(Scorer, "rank", lambda *given, **named: later.append(named) or rank(*given, **named))
    division = divide(sizes, 400)
    assert division.compacted and not later
    assert write(sizes, division).results and all(
        named == {"quick": True} for named in later
    )  # an old answer is shortened
