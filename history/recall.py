"""Rank everything that was said or found in earlier turns against the current question."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Ranking, Scorer
from ctxbudget.compressors.ranking.coarse import likeliest
from ctxbudget.compressors.ranking.spreading import spread_evenly
from ctxbudget.compressors.ranking.terms import content_words
from ctxbudget.compressors.reading import mark_duplicates
from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.compressors.selection import Allowance, select
from ctxbudget.compressors.wording.queries import names_nothing
from ctxbudget.compressors.wording.references import Reference, pages

from . import notes
from .edits import Count, Edits
from .notes import Note
from .turns import Message, Round, Turn

_MAX_RESULTS = 10
_ARGUMENT_CHARS = 300
_FEW_REPLIES = 3
_MAX_MESSAGES = 1500
_MAX_CHECKED = 200
_GREETING_CHARS = 40
_CHEAPER = 0.4  # recall pays this share of the price, since a search can be run again but what was said cannot
# The best match is below the first figure for most unrelated questions, and above the second for most on the past.
_MESSAGE_MATCH = 0.36, 0.46
_RESULT_SENTENCES = 3, 16
_RESULT_MATCH = 0.6, 0.75  # the same for old results, but higher, since among many pages one always matches a little


def said(turns: Sequence[Turn], asker: Message | None) -> list[Piece]:
    """Messages and exact tool output, in order, after whatever earlier notes hold."""
    noted = [message.note for turn in turns for message in turn.opening] + [asker.note if asker else ""]
    pieces = list(dict.fromkeys(piece for note in noted if note for piece in notes.read(note)))
    for turn in turns:
        in_pieces = {m: round_ for round_ in turn.rounds if _is_in_pieces(round_) for m in round_.messages}
        for message in turn:
            written = [text.owners for text in message.texts if message.role != "tool" or text.spoken]
            if message.role == "assistant" and (round_ := in_pieces.get(message)):
                written = [(round_.said, "")] * (message is round_.messages[0])
            for text in message.texts if message.role == "tool" else ():
                if not (text.materials or text.locked):
                    call = text.call or ToolCall("", "", "")
                    output = Document(f"{call.arguments[:_ARGUMENT_CHARS]}\n{text.text}".strip(), call.name)
                    pieces.append(Piece(turn.number, "tool", output, message.index))
            for place, speaker in enumerate(("user" if message.role == "tool" else message.role, "quoted")):
                if words := "\n".join(parts[place] for parts in written).strip():
                    pieces.append(Piece(turn.number, speaker, Document(words, message.name), message.index))
    return pieces


def _is_in_pieces(round_: Round) -> bool:
    spoken = [message for message in round_.messages if message.role == "assistant" and message.texts]
    return len(spoken) > 1 and not any(message.has_material for message in spoken)


def others(turns: Sequence[Turn]) -> Iterator[Piece]:
    """What is never recalled unasked: long arguments of calls, output that may not be cut, and pictures and files."""
    for turn in turns:
        for message in turn:
            texts = [(call.name, call.arguments) for call in message.calls if len(call.arguments) > _ARGUMENT_CHARS]
            for text in message.texts if message.role == "tool" else ():
                if text.call and text.locked:
                    texts.append((text.call.name, text.text))
                texts += [("", material.remarks) for material in text.materials if material.remarks]
            for title, words in texts:
                yield Piece(turn.number, message.role, Document(words, title), message.index)
            if kinds := ", ".join(attachment.kind for attachment in message.attachments):
                about = Document(" ".join(f"({kinds}) {'' if message.has_material else message.words[:200]}".split()))
                yield Piece(turn.number, message.role, about, message.index, is_attachment=True)


def found(turns: Sequence[Turn]) -> list[Piece]:
    return [
        Piece(turn.number, "tool", document, message.index, is_result=True)
        for turn in turns
        for message in turn
        for text in message.texts
        for material in text.materials
        for document in material.documents
        if not document.refused
    ]


def rank(
    messages: list[Piece], results: list[Piece], question: Question, scorer: Scorer, count: Count
) -> tuple[list[Piece], Ranking]:
    """Rank earlier messages and results together.

    The ranker assumes that the answer is in what it is given. So its values are scaled by how likely that is.
    """
    whole_text = question.whole_text
    if not whole_text and names_nothing(question.gist):
        messages, results = [], []
    if whole_text and results:  # "summarise that page" means the page last seen
        replies = sorted({piece.message for piece in results if piece.turn == results[-1].turn})
        # Many replies in one turn are research, and then only the last is meant.
        meant = replies[-1:] if len(replies) > _FEW_REPLIES else replies
        results = [piece for piece in results if piece.message in meant]
    else:
        results = _narrow(results, question, _MAX_RESULTS)
    distinct = mark_duplicates([piece.document for piece in results])
    results = [piece for piece, document in zip(results, distinct, strict=True) if not document.refused]
    messages = _narrow(messages, question, _MAX_MESSAGES)
    rankings = [
        scorer.rank(question, [piece.document for piece in messages], dialogue=True),
        scorer.rank(question, [piece.document for piece in results]),
    ]
    if whole_text:
        rankings = [spread_evenly(ranking, count) for ranking in rankings]
    weights = (
        [1.0, 1.0] if whole_text else [rankings[0].confidence(*_MESSAGE_MATCH), rankings[1].confidence(*_RESULT_MATCH)]
    )
    if not whole_text:  # the agent can search again, so old results get a few sentences and never the whole window
        places = np.argsort(np.argsort(-rankings[1].value, kind="stable"))
        rankings[1] = rankings[1].only(places < np.interp(weights[1], (0, 1), _RESULT_SENTENCES))
    return messages + results, Ranking.joined(rankings, weights)


def _speakers(pieces: Sequence[Piece]) -> set[int]:
    """The words of the names that stand beside messages, or open several of them."""
    openers = Counter(
        piece.document.text[:30].partition(": ")[0] for piece in pieces if ": " in piece.document.text[:30]
    )
    names = {piece.document.title for piece in pieces if piece.owner == "user"}
    return content_words(" ".join(names | {name for name, uses in openers.items() if uses > 2}))


def _is_a_greeting(sentence: str, names: set[int]) -> bool:
    """Such a sentence matches a question by a speaker's name, and says next to nothing else."""
    if not names or len(sentence) > _GREETING_CHARS:
        return False
    words = content_words(sentence.partition(": ")[2] or sentence)
    return bool(words & names) and len(words - names) <= 1 and not any(map(str.isdigit, sentence))


def _narrow(pieces: list[Piece], question: Question, most: int) -> list[Piece]:
    return [pieces[i] for i in likeliest(question, [piece.document for piece in pieces], most)]


def pointed_to(
    references: Sequence[Reference], turns: Sequence[Turn], question: Question, scorer: Scorer
) -> tuple[list[Piece], Ranking]:
    """The items that the question points to and the pages behind them, ranked by what it asks about them."""
    pieces: list[Piece] = []
    for reference in references:
        results = found([turn for turn in turns[: reference.exchange + 1] if turn.searches][-1:])
        chosen = pages(reference, [piece.document for piece in results])
        pieces += [piece for piece in results if piece.document in chosen and piece not in pieces]
        # The item's own turn may have gone from a history that is being kept for the cache.
        answers = [message.index for message in turns[reference.exchange] if message.role == "assistant"]
        if reference.item and answers:
            pieces.append(Piece(reference.exchange + 1, "assistant", Document(reference.item), answers[-1]))
    about = "\n".join([question.text, *(reference.item[:200] for reference in references)])
    ranking = scorer.rank(Question(about), [piece.document for piece in pieces])
    # "Tell me more" has no words to rank by, and then a page is best read from its start.
    return pieces, replace(ranking, value=(ranking.value + 0.1 / (3 + ranking.position)).astype(np.float32))


def note(pieces: list[Piece], ranking: Ranking, edits: Edits, tokens: int, price: float, count: Count) -> Note:
    """The excerpts that `edits` do not show and that are worth `price` a token."""
    sent = np.array([not piece.is_result and piece.message in edits.texts for piece in pieces], bool)
    in_sight = "\n".join([*edits.notes.values(), *(text for texts in edits.texts.values() for text in texts)])
    keep = ~sent[ranking.document] & (ranking.value > 0)
    names = _speakers(pieces)
    for block in np.argsort(-ranking.value * keep, kind="stable")[:_MAX_CHECKED].tolist():
        text = ranking.text(int(ranking.document[block]), int(ranking.position[block]))
        keep[block] &= (len(text) < 20 or text not in in_sight) and not _is_a_greeting(text, names)
    price *= _CHEAPER
    # The price rises with the share of the value that is already being sent, since that may answer the question.
    price /= float(ranking.value[keep].sum() / (ranking.value.sum() + 1e-9)) ** 3 + 1e-6
    limits = Allowance(tokens - count(notes.recalled([]).text), price, at_least_one=False)
    selection = select(ranking.only(keep), limits, count, lambda i: count(notes.label(pieces[i])) - 1)
    written = selection.trimmed(
        lambda kept: notes.recalled([replace(pieces[i], sent=text) for i, text in kept.excerpts().items()]),
        lambda note: count(note.text),
        tokens,
    )
    return written if selection.picks else Note()
