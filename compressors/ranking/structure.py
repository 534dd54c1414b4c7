"""Move value along a page's structure: what a heading or a lead-in matches is answered by what stands under it."""

import numpy as np

from ..blocks import Kind
from ..question import Question
from .features import Layout
from .terms import Ints
from .vectors import Floats

NAVIGATION = 0.01  # menus repeat a site's name, and so match any question about it
EXAMPLE = 1.0  # of its section's value, for the first code in it
ALIKE = 0.3  # of the best row's value, for the rest of its table; the same for a list
SECTION = 0.5
PAGE = 0.3
_CONTROL = 0.005  # a browsing agent needs the page's fields, whatever it was asked


def passed_on(value: Floats, layout: Layout, question: Question) -> Floats:
    kinds = layout.corpus.kinds
    if not kinds.any():
        return value
    value = np.where(kinds == Kind.NAVIGATION, NAVIGATION * value, value)
    opens_page = np.diff(layout.document, prepend=-1) > 0
    is_heading = kinds == Kind.HEADING
    section = np.cumsum(is_heading | opens_page) - 1
    has_heading = is_heading[_firsts(section)][section]
    place = np.arange(len(value)) - _firsts(section)[section]

    # A heading's value goes to its section, and most of it to the opening.
    is_content = ~is_heading & (kinds != Kind.NAVIGATION) & (kinds != Kind.FENCE)
    value = _handed_down(value, section, is_heading, is_content / (place + 1.0))
    # A long list's lead-in is worth nothing alone.
    is_listed = (kinds == Kind.ITEM) | (kinds == Kind.ROW)
    leads = (kinds == Kind.LEAD_IN) & np.roll(is_listed, -1)
    group = np.cumsum(~is_listed | opens_page | (~np.roll(is_listed | leads, 1))) - 1
    value = _handed_down(value, group, leads, is_listed * 1.0)

    rows = np.bincount(group, is_listed)[group]
    best = np.maximum.reduceat(value * is_listed, _firsts(group))[group]
    value = np.maximum(value, is_listed * ALIKE * best * np.minimum(1, 8 / np.maximum(rows, 1)) / 3)
    is_code = kinds == Kind.CODE
    earlier_code = np.cumsum(is_code) - is_code
    earlier_code -= earlier_code[_firsts(section)][section]
    in_section = np.bincount(section, value)[section]
    value = np.maximum(value, is_code * has_heading * EXAMPLE * in_section / (1 + earlier_code) ** 2)

    if question.complexity.spans_sections:
        value = (1 - SECTION) * value + SECTION * _evenly(value, np.where(has_heading, section, -1), is_content)
        is_outlined = np.bincount(layout.document, is_heading)[layout.document] > 2
        value = (1 - PAGE) * value + PAGE * _evenly(
            value, np.where(is_outlined, layout.document, -1), is_content * (1 + 4 * is_code)
        )
    value = np.maximum(value / (value.sum() + 1e-12), _CONTROL * (kinds == Kind.CONTROL))
    return value.astype(np.float32)


def _firsts(groups: Ints) -> Ints:
    return np.flatnonzero(np.diff(groups, prepend=-1))


def _handed_down(value: Floats, groups: Ints, gives: np.ndarray, claims: np.ndarray) -> Floats:
    """In each group, the value of the blocks that give is shared by the others' claims, if they have any."""
    claimed = np.bincount(groups, claims)[groups]
    given = np.bincount(groups, value * gives)[groups]
    result: Floats = np.where(gives & (claimed > 0), 0, value) + given * claims / (claimed + 1e-9)
    return result


def _evenly(value: Floats, groups: Ints, claims: np.ndarray) -> Floats:
    """Each group's value shared out by the claims. Blocks in group -1 keep their own."""
    total, claimed = (np.bincount(groups + 1, weights)[groups + 1] for weights in (value, claims))
    result: Floats = np.where(groups >= 0, total * claims / (claimed + 1e-9), value)
    return result
