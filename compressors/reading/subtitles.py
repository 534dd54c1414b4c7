"""Subtitles as prose: each sentence on a line, after the time at which it begins."""

import re

_CUE = re.compile(r"^(?:[^\n]{1,40}\n)??((?:\d+:)?\d\d:\d\d)[.,]\d+ +--> +[\d:.,]+[^\n]*\n", re.M)
_VOICE, _MARKUP = re.compile(r"<v(?:\.\S+)? ([^<>]{1,60})>"), re.compile(r"</?[\w.:]{1,30}>|\{\\\w{1,8}\}")
_ENDS = re.compile(r"[.!?。！？][\"'”’)]?$")
_MAX_LINE_BYTES = 300  # captions that a machine wrote have no stops


def are_subtitles(text: str) -> bool:
    return text.count(" --> ", 0, 3000) >= 3 and len(_CUE.findall(text[:3000].replace("\r", ""))) >= 3


def as_prose(text: str) -> str:
    _, *fields = _CUE.split(text.replace("\r", ""))
    lines, is_open, last = list[str](), False, ""
    for time, cue in zip(fields[::2], fields[1::2], strict=True):
        rows = [row.strip() for row in _MARKUP.sub("", _VOICE.sub(r"\1: ", cue)).splitlines() if row.strip()]
        words, last = (
            " ".join(rows[rows[:1] == [last] and len(rows) > 1 :]),
            rows[-1] if rows else last,
        )  # rolling captions
        if is_open and not _VOICE.search(cue):
            lines[-1] += f" {words}"
        elif words:
            lines.append(f"[{time}] {words}")
        is_open = bool(lines) and not _ENDS.search(lines[-1][-3:]) and len(lines[-1].encode()) < _MAX_LINE_BYTES
    return "\n".join(lines)
