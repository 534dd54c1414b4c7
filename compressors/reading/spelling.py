"""Spell out what HTML says by its markup alone, and a converter would lose: formulas, and cells that span rows."""

import re
from typing import Any

_MATH = re.compile(r"<math[\s>](?:[^<]++|<(?!/?math\b)){0,3000}</math\s*>", re.I)
_TABLE = re.compile(r"<table[\s>](?:[^<]++|<(?!/?table\b))*+</table\s*>", re.I)
_FORMS = {
    "mfrac": "{}/{}",
    "msup": "{}^{}",
    "msub": "{}_{}",
    "msubsup": "{}_{}^{}",
    "munder": "{}_{}",
    "mover": "{}^{}",
    "munderover": "{}_{}^{}",
    "mroot": "{}^(1/{})",
}
_MAX_SPAN, _MAX_COPIED_CHARS = 1000, 200


def with_formulas(page: str) -> str:
    return _MATH.sub(lambda math: _formula(_parsed(math[0])).replace("<", "&lt;"), page) if "<math" in page else page


def with_cells_repeated(page: str) -> str:
    return _TABLE.sub(lambda table: _repeated(table[0]), page) if "rowspan" in page else page


def _parsed(markup: str) -> Any:
    import lxml.html

    return lxml.html.fragment_fromstring(markup, create_parent=True)[0]


def _formula(node: Any) -> str:
    if tex := node.get("alttext") or node.findtext("semantics/annotation[@encoding='application/x-tex']"):
        return f"${tex.strip()}$"
    children = [child for child in node if isinstance(child.tag, str) and not child.tag.startswith("annotation")]
    parts = [*map(_formula, children)] or [(node.text or "").strip()]
    if (form := _FORMS.get(node.tag, "")).count("{}") == len(parts):
        return form.format(*(part if re.fullmatch(r"[\w.]+", part) else f"({part})" for part in parts))
    joined = {"mtr": ", ", "mtable": "; ", "mfenced": ", "}.get(node.tag, "").join(parts)
    return {"msqrt": f"√({joined})", "mtable": f"[{joined}]", "mfenced": f"({joined})"}.get(node.tag, joined)


def _repeated(markup: str) -> str:
    """Each row gets its own copy of a cell that spans it, so that it can stand alone."""
    import lxml.html

    if "rowspan" not in markup:
        return markup
    table, spanning = _parsed(markup), dict[int, tuple[int, Any]]()  # by column: the last row, and the cell
    for number, row in enumerate(table.iter("tr")):
        cells, column, place = row.xpath("td|th"), 0, 0
        while cells or spanning.get(column, (-1,))[0] >= number:
            last, cell = spanning.get(column, (-1, None))
            if last >= number:
                row.insert(place, copy := row.makeelement(cell.tag, dict(cell.attrib)))
                copy.text = cell.text_content()[:_MAX_COPIED_CHARS]
            else:
                cell = cells.pop(0)
                spanning[column] = number + _span(cell.attrib.pop("rowspan", "")) - 1, cell
            column, place = column + _span(cell.get("colspan", "")), place + 1
    return str(lxml.html.tostring(table, encoding="unicode"))


def _span(value: str) -> int:
    return min(_MAX_SPAN, max(1, int(value))) if value.isdecimal() and len(value) < 9 else 1
