"""Pass value between blocks that stand together, where the words of one block say too little."""

import numpy as np

from ..blocks import Kind
from .layout import Layout
from .terms import Ints
from .vectors import Floats

_OF_THE_TALK, _TOPIC_BLOCKS = 0.65, 12
_OF_ITS_TEXT, _NEAR = 0.5, 2


def over_the_talk(value: Floats, lengths: Ints, is_talk: np.ndarray) -> Floats:
    """People stay on a subject for many lines and name it in few, so a line shares its value with those around it."""
    if not is_talk.any():
        return value
    fading = np.exp(-np.abs(np.arange(-3 * _TOPIC_BLOCKS, 3 * _TOPIC_BLOCKS + 1)) / _TOPIC_BLOCKS)
    near, words = (np.convolve(x[is_talk], fading)[3 * _TOPIC_BLOCKS :][: is_talk.sum()] for x in (value, lengths))
    shared, part = value.copy(), _OF_THE_TALK * (1 - value.max()) ** 2  # a line that is sure to be needed says it all
    shared[is_talk] = (1 - part) * value[is_talk] + part * lengths[is_talk] * near / words
    return shared


def to_asides(value: Floats, kinds: np.ndarray, layout: Layout) -> Floats:
    """A picture or a comment has few words of its own, so it is worth half of the best block near it in its section."""
    if not (is_aside := np.isin(kinds, (Kind.PICTURE, Kind.COMMENT))).any():
        return value
    section = np.where(kinds == Kind.HEADING, layout.rows, layout.headings)
    for step in range(-_NEAR, _NEAR + 1):
        other = layout.neighbour(step, across=False)
        is_near = is_aside & (other >= 0) & (section[other] == section) & ~is_aside[other]
        value = np.where(is_near, np.maximum(value, _OF_ITS_TEXT * value[other]), value)
    return value
