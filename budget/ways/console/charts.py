"""Dollars over time, as SVG. No text of a user's is ever drawn."""

import math
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import tostring

import leather
from markupsafe import Markup

_WIDTH, _HEIGHT, _MOST_COLUMNS, _MOST_TICKS = 600, 210, 62, 6

leather.theme.background_color, leather.theme.label_color, leather.theme.margin = "#fff", "#5b6675", 0.02
leather.theme.tick_font_family = "inherit"


def columns(days: Sequence[str], usd: Mapping[str, float], colour: str) -> Markup:
    """A long range has a column for each few days."""
    step = math.ceil(len(days) / _MOST_COLUMNS)
    data = [(days[i], sum(usd.get(day, 0) for day in days[i : i + step])) for i in range(0, len(days), step)]
    largest, chart = max(abs(value) for _, value in data), leather.Chart()
    digits = max(0, 1 - math.floor(math.log10(largest))) if largest else 2
    named = {day for day, _ in data[:: math.ceil(len(data) / _MOST_TICKS)]}
    chart.add_x_axis(ticks=sorted(named), tick_formatter=lambda day, *_: day[5:] if len(days) < 300 else day[:7])
    chart.add_y_axis(tick_formatter=lambda value, *_: f"${value:,.{digits}f}")
    if not largest:
        chart.add_y_scale(0, 1)
    chart.add_columns(data, fill_color=lambda datum: "#b3261e" if datum.y < 0 else colour)
    drawing = tostring(chart.to_svg_group(_WIDTH, _HEIGHT), encoding="unicode")
    return Markup(f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{drawing}</svg>')
