"""Move value along a page's structure: a good row speaks for its table, and a good section for its code."""

import numpy as np

from ..blocks import Kind
from ..question import Question
from .features import Layout
from .terms import Ints
from .vectors import Floats

NAVIGATION = 0.01  # menus repeat a site's name, and so match any question about it
EXAMPLE = 1.0  # of its section's value, for the first code in it
ALIKE = 0.1  # of the best row's value, for the rest of its table; the same for a list
# Where the answer is a procedure or a list, these shares of the value are spread over the section and the page.
SECTION, PAGE = 0.5, 0.3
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
    is_content = ~is_heading & (kinds != Kind.NAVIGATION) & (kinds != Kind.FENCE)
    is_listed = (kinds == Kind.ITEM) | (kinds == Kind.ROW)
    group = np.cumsum(~is_listed | opens_page | ~np.roll(is_listed, 1)) - 1

    rows = np.bincount(group, is_listed)[group]
    best = np.maximum.reduceat(value * is_listed, _firsts(group))[group]
    value = np.maximum(value, is_listed * ALIKE * best * np.minimum(1, 8 / np.maximum(rows, 1)))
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
    return np.asarray(np.maximum(value / (value.sum() + 1e-12), _CONTROL * (kinds == Kind.CONTROL)), np.float32)


def _firsts(groups: Ints) -> Ints:
    return np.flatnonzero(np.diff(groups, prepend=-1))


def _evenly(value: Floats, groups: Ints, claims: np.ndarray) -> Floats:
    """Each group's value shared out by the claims. Blocks in group -1 keep their own."""
    total, claimed = (np.bincount(groups + 1, weights)[groups + 1] for weights in (value, claims))
    result: Floats = np.where(groups >= 0, total * claims / (claimed + 1e-9), value)
    return result
