"""What the keys and labels of a record mean, whoever the vendor is."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache

from ..documents import Document, merge_texts
from ..sentences import CJK
from .pages import clean

# What a key means, tried in this order on its lower-case letters. Within a role, an earlier name is preferred.
_ROLES = {
    "encrypted": "encrypted.*",
    "answer": "answers?|answerbox(?:list)?|directanswer|instantanswer|featuredsnippets?|knowledge(?:graph|panel)"
    "|infobox(?:es)?|aioverview|abstracttext|答案",
    "picture": "(?:image|img|photo)(?:url|src)",
    "noise": "(?:.*(?:top|bottom|inline|text|shopping|local|search))?ads?(?:results)?"
    r"|advert.*|sponsored.*|promot.*|广告"
    "|.*(?:images?|thumbnails?|icons?|logo)(?:urls?|results|src)?|img.*|related(?:searches|queries)|suggestions"
    "|.*pagination|paging|(?:next|prev|previous)(?:page|link|cursor).*|search(?:parameters|metadata|information)"
    "|query.*|queries|followupquestions|sitelinks|pagemap|metaurl|profile|rankingresponse|mixed|html(?:title|snippet)"
    "|.*formattedurl|display(?:ed)?(?:url|link)|cached.*|redirect.*|.*highlightedwords|highlight|embeddings?|vector",
    "url": "url|link|href|sourceurl|pageurl|weburl|uri|permalink|descriptionlink|website|urlsource"
    "|链接|网址|source|来源",
    "title": "title|name|headline|heading|pagetitle|doctitle|question|subject|标题|(?:source|doc|document|file)name",
    "text": "snippets?|summary|description|abstract|excerpts?|highlights|extrasnippets|content|pagecontent|text|body"
    "|passages?|chunks?|markdown(?:content)?|rawcontent|fulltext|maintext|html|desc|摘要|内容|正文",
    "date": "(?:date)?publish(?:ed)?(?:date|time|at)?|pub(?:date|time)|date|pageage|age|(?:last)?updated(?:at)?"
    "|日期|时间|发布时间",
    "number": "position|rank|序号",
    "fact": "authors?|.*price|currency|rating|reviews|address|phone(?:number)?|hours"
    r"|(?:in)?stock|version|year|doi|作者|价格",
}
_PATTERNS = {role: [re.compile(name) for name in re.split(r"\|(?![^(]*\))", names)] for role, names in _ROLES.items()}
_BUSINESS = re.compile(
    r"status|state|price|amount|quantity|sku|assign(?:ee|ed_?to)s?|priority|due(?:_?(?:date|at|on))?|deadline"
    r"|order_?(?:id|no|number)|状态|金额|数量|负责人|优先级|截止.*|订单.*",
    re.I,
)
# An app may cite a result by any of these. The first that is a whole number numbers it.
_ID = re.compile(
    r"(?:(?:doc|document|source|ref|reference|citation|cite|result|chunk)[_-]?)?(?:number|no|index|id)"
    r"|_id|uuid|idx|ref|refer|anchor|cite|citation|编号",
    re.I,
)
BOOKKEEPING = re.compile(r"id|.*_?(?:id|score|index|type|distance|similarity|lang\w*|page|site\w*|file\w*|path)", re.I)
_CAPTION = re.compile(r"(?:image|img|photo)_?(?:description|caption|alt)|caption|alt", re.I)
_PROSE = re.compile(rf"(?:[^\W\d]+[,.]? ){{5}}|[{CJK}][{CJK}，、]{{11}}")


@lru_cache(4096)
def role_of(key: str) -> tuple[str, int]:
    letters = re.sub(r"[\W_]", "", key[:60].lower())
    for role, names in _PATTERNS.items():
        for preference, name in enumerate(names):
            if name.fullmatch(letters):
                return role, preference
    return "", 0


def is_prose(text: str) -> bool:
    return bool(_PROSE.search(text[:400]))


def is_url(text: str) -> bool:
    return text.startswith(("http://", "https://")) and len(text) < 2000 and "\n" not in text


def is_business(key: str) -> bool:
    """Whether records with this key are orders, tasks or products, whose every field may matter."""
    return bool(_BUSINESS.fullmatch(key))


def describe(fields: Sequence[tuple[str, str]]) -> tuple[Document, bool]:
    """The document that these fields describe, and whether its text stood under a key that we know."""
    by_role: dict[str, list[str]] = {}
    facts = []
    for key, value in sorted(fields, key=lambda item: role_of(item[0])[1]):
        role = role_of(key)[0]
        by_role.setdefault("text" if role == "answer" else role, []).append(value)
        if role == "fact":
            facts.append(f"{key}: {value}")
    unknown = by_role.get("", [])
    places = by_role.get("url", [])
    url = next((value for value in places + unknown if is_url(value)), "")
    url = url or next((value for value in places if len(value) < 300 and re.search(r"[./]", value)), "")
    if not url and any(_CAPTION.fullmatch(key) for key, _ in fields):  # a picture among the results
        url = next((value for value in by_role.get("picture", []) if is_url(value)), "")
    known = [value for value in by_role.get("text", []) if not is_url(value)]
    title = by_role.get("title", [""])[0]
    if not known:
        wordy = [value for value in unknown if not is_url(value) and re.search(rf"\w \w|[{CJK}]{{3}}", value[:200])]
        if not title and len(wordy) > 1 and len(wordy[0]) < min(200, max(map(len, wordy))):
            title = wordy.pop(0)
        texts = [value for value in wordy if is_prose(value) or (title and len(value) > 25)]
    else:
        texts = known + [value for value in unknown if len(value) > 300 and is_prose(value)]
    text = merge_texts([clean(value) for value in texts])
    if text and facts:
        text += "\n" + clean("; ".join(dict.fromkeys(facts)))
    date = re.sub(r"(?<=\d{4}-\d\d-\d\d)[T ].*", "", by_role.get("date", [""])[0])[:40]
    number = by_role.get("number", [""])[0]
    number, ids = _citation(fields, number if number.isdecimal() and len(number) < 7 else "")
    return Document(text, clean(title), clean(url), clean(date), number, ids), bool(known)


def all_ids(fields: Sequence[tuple[str, str]]) -> str:
    """A record's ids as JSON, for when none of them can serve as its number."""
    return _citation(fields, "none")[1]


def _citation(fields: Sequence[tuple[str, str]], position: str) -> tuple[str, str]:
    """The number that the app gave a record, and its other ids as JSON."""
    ids = {key: value for key, value in fields if _ID.fullmatch(key) and len(value) <= 64 and "://" not in value}
    numbers = [key for key, value in ids.items() if value.isdecimal() and len(value) < 7]
    if not position and numbers:
        position = ids[min(numbers, key=lambda key: key.lower().endswith("id"))]
    others = {key: int(value) if key in numbers else value for key, value in ids.items() if value != position}
    return position, json.dumps(others, ensure_ascii=False) if others else ""
