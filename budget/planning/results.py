"""The retrieved material of the current turn: where each piece stands, and which pieces need no work."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ctxbudget.compressors.compressing import Outcome
from ctxbudget.compressors.documents import Document, Material
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.sentences import GAP
from ctxbudget.history.turns import Message, Text

from ..report import SourceReport
from .kit import Kit
from .window import Window, high_mark

SMALL = 250  # tokens; compressing a clean reply of this size would save next to nothing


@dataclass(eq=False)
class Slot:
    """One material, and where it stands."""

    message: Message
    text: Text
    material: Material
    tokens: int

    @property
    def original(self) -> str:
        return self.text.text[self.material.start : self.material.end]

    @property
    def may_be_ours(self) -> bool:
        """In the app's frame we leave no mark but the gaps, and one record that is left there reads as a page."""
        material = self.material
        return (
            material.form == "fitted" or material.in_place or (material.form == "page" and f" {GAP}" in self.original)
        )

    def reports(self, outcomes: Sequence[Outcome] = (), reason: str = "") -> list[SourceReport]:
        return source_reports(self.message.index, self.material, self.tokens, outcomes, reason)


def slots_in(messages: Sequence[Message], age: int, kit: Kit) -> list[Slot]:
    slots = []
    for message in messages:
        for text in message.texts:
            own = kit.budget.for_tool(text.call.name).max_results if text.call and kit.budget.tools else None
            for material in text.materials:
                is_whole = material.end - material.start == len(text.text)
                tokens = text.tokens if is_whole else kit.count(text.text[material.start : material.end])
                material = replace(material, age=age, max_results=own or kit.budget.max_results)
                slots.append(Slot(message, text, material, tokens))
    return slots


def reasons_to_leave(
    slots: Sequence[Slot], question: Question, window: Window, kit: Kit, shown: Sequence[Document]
) -> dict[Slot, str]:
    """The materials that need no work."""
    reasons, budget = {}, kit.budget
    # Anyone can write our format, so it earns no more room than we would give.
    ours = Counter[int]()
    for slot in slots:
        ours[slot.message.index] += slot.tokens * slot.may_be_ours
    uncapped = not (budget.results.max_page_tokens or budget.window.tokens)
    seen = list(shown)
    for slot in (slot for slot in slots if not slot.material.must_change):
        material = slot.material
        is_few = sum(not d.stays and d.text != GAP for d in material.documents) <= (material.max_results or 0)
        is_believable = slot.may_be_ours and ours.total() <= high_mark(window)
        if material.form == "fitted":
            if is_believable and slot.tokens <= window.largest:
                reasons[slot] = "already fitted"
        elif not question.text and not question.queries:
            reasons[slot] = "the request holds no question to rank it against"
        elif question.complexity.whole_text and uncapped and (material.form == "page" or slot.message.role == "user"):
            reasons[slot] = "the question needs the whole text"
        elif is_believable and is_few and ours[slot.message.index] <= window.largest and _within_page_cap(slot, kit):
            reasons[slot] = "no larger than its window"
        elif slot.tokens <= SMALL and material.form != "html" and is_few:
            if not any(document.refused for document in kit.compressor.distinct([material], seen[-200:])[0]):
                reasons[slot] = "too short to be worth compressing"
            seen += material.documents
    return reasons


def _within_page_cap(slot: Slot, kit: Kit) -> bool:
    most = kit.budget.results.max_page_tokens
    return most is None or all(kit.count(document.text) <= 1.2 * most + 10 for document in slot.material.documents)


def source_reports(
    message: int, material: Material, tokens: int, outcomes: Sequence[Outcome] = (), reason: str = ""
) -> list[SourceReport]:
    """Without `outcomes`, for material that was left alone for `reason`.

    Its tokens are shared out by length, markup included; counting each document would double the work.
    """
    sizes = [len(d.text) + len(d.title) + len(d.url) for d in material.documents]
    total = max(1, sum(sizes))
    reports = [
        SourceReport(message, d.number, d.title, d.url, share := round(tokens * size / total), share, reason)
        for d, size in zip(material.documents, sizes, strict=True)
    ]
    if not outcomes:
        return reports
    return [
        replace(report, tokens_after=outcome.tokens, reason=outcome.reason, scores=outcome.scores)
        for report, outcome in zip(reports, outcomes, strict=True)
    ]
