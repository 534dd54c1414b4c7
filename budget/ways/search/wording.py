"""Rules that turn a question into queries: complete a follow-up, split a comparison, keep only the keywords."""

import re
from collections.abc import Sequence
from itertools import dropwhile

from ctxbudget.compressors.sentences import CJK
from ctxbudget.compressors.wording import references

_HAN = re.compile(f"[{CJK}]")
_QUOTED = re.compile(r"《[^《》]{1,30}》|“[^“”]{1,30}”|\"[^\"]{1,40}\"")
_NAME = re.compile(r"\b(?:[a-z]?[A-Z][\w.+-]*)(?: (?:of |the |and |& )?[A-Z\d][\w.+-]*)*")
_PRONOUN = re.compile(
    r"\b(?:its|their|his|her|it|they|them|he|she|him|(?<!is )(?<!are )there(?! is| are)|th(?:is|at) (?:one"
    r"|company|city|book|film|place))\b"
    r"|(?<![其吉])[他她它]们?|[这那](?:[本部首家款座位个种][书剧歌人]?(?:电影|小说|公司|城市|游戏|地方|手机)?"
    r"|[里儿边])(?!星期|周|月)",
    re.I,
)
_EMPTY_IT = re.compile(  # "it" that stands for nothing
    r"\bit (?:be |going to )?(?:rain|snow|sunny|cold|hot|warm|true)|\bit (?:\w+ ){1,2}to\b|\btime is it\b|\b(?-i:IT)\b",
    re.I,
)
_PERSON = re.compile(r"he|she|his|her|him|[他她]", re.I)
_WHAT_ABOUT = re.compile(
    r"(?:(?:and )?(?:what|how) about|and) (?:in |for )?(.{1,40}?)\W*|(?:那么?)?(.{1,12}?)呢\W*", re.I
)
_FILLER = re.compile(
    r"\b(?:what|which|who|whom|when|where|why|how|is|are|was|were|be|do|does|did|can|could|would|will|should|has"
    r"|have|the|a|an"
    r"|of|in|on|at|to|for|about|me|i|you|my|please|tell|know|want|like|many|much|and|or|with|by|it|that|this"
    r"|recommend|suggest|some|any|anything|something|there)\b"
    r"|'s\b|[^\w\s.+#-]",
    re.I,
)
_CHINESE_FILLER = ("是", "有", "请问", "请", "多少", "一下", "知道")
# Nouns that say what is asked of a subject, and are seldom the subject.
_ATTRIBUTES = re.compile(
    r"天气|气温|温度|空气|质量|下雨|有雨|作者|导演|主演|主角|演员|价格|票价|门票|时间|时候|地址|地方|人口|面积"
    r"|身高|年龄|生日|名字|作品|代表作|资料|原因"
    r"|意思|结局|内容|历史|特点|创始人|总部|市值|首都|电影|小说|游戏|感觉|问题|东西|朋友|评价|有点|区别"
    r"|weather|rain|temperature|tomorrow|today|tonight|price|cost|population|author|old|tall|long|far|big|else|more"
    r"|cheaper|better|bigger|smaller|newer|ones?|options?|alternatives?"
    r"|ceo|founders?|employees|revenue|headquarters|address|capital|director|founded|located",
    re.I,
)
_COMPARISONS = tuple(
    re.compile(pattern, re.I)
    for pattern in (
        r"(?:请|帮我)*(?:比较|对比)(?:一?下)?(?P<all>.+?[和与跟、][^的]+)(?:的(?P<about>.+))?",
        r"(?P<all>.+?(?:[和与跟、]|还是).+?)[，,]?(?:相比|比)?[，,]?(?<!是)(?:哪一?[个家种款位座部本](?:公司|城市"
        r"|国家)?|谁)的?(?P<about>.*)",
        r"(?P<all>.+?[和与跟、].+?)(?:的(?P<about>.*?))?(?:有(?:什么|何|哪些))?(?:区别|差别|不同|异同|对比).*",
        r"(?P<all>.+?[和与跟、].+?)的(?P<about>.+?)(?:分别|各)(?:是|有).*",
        r"(?:which|who) (?P<about>[^,:]+)[,:] (?P<all>.+ or .+)",
        r"(?:which|who) (?P<about>.+?\b(?:first|earlier|later|\w+er)) (?P<all>.+ or .+)",
        r"(?:please )?compare (?:the (?P<about>.+?) of )(?P<all>.+ (?:and|with|to) .+)",
        r"(?:(?:please )?compare|.*differences? between) (?P<all>.+? (?:and|with|to) .+?)(?: (?:in terms of|on"
        r"|for|by) (?P<about>.+))?",
        r"(?P<all>.+? (?:(?-i:[Vv]s)\.?|versus) .+?)(?:(?::|,| for| in) (?P<about>.+))?",
        r"(?:is|was|are|were) (?P<all>.+?) (?P<about>(?:more|less) \w+|\w+er) than (?P<other>.+)",
        r"(?:is|was|are|were|did|does) (?P<all>.+? or .+?) (?P<about>(?:\w+ed )?(?:first|earlier|later|\w+er))",
    )
)
_MAX_NAME_CHARS = 80
_AGAINST = re.compile(r" (?:or|with|to|vs\.?|versus) ", re.I)
_BETWEEN = re.compile(r",? (?:and|or|with|to|vs\.?|versus) |, ", re.I)


def _tagged(text: str) -> list[tuple[str, str]]:
    import rjieba  # loads its dictionary on first use

    return list(rjieba.tag(text.encode(errors="ignore").decode()))


def _subjects(text: str) -> list[tuple[str, bool]]:
    """The noun phrases, each with whether it is a name."""
    if quoted := _QUOTED.findall(text):
        return [(title, True) for title in quoted]
    if not _HAN.search(text):
        names = [
            (name, True)
            for found in _NAME.findall(text)
            if (name := _without_opening(found).rstrip("."))
            and not (_PRONOUN.fullmatch(name) or _ATTRIBUTES.fullmatch(name))
        ]
        words = [word for word in keywords(text).split() if not _ATTRIBUTES.fullmatch(word)]
        return names or ([(" ".join(words[:5]), False)] if words else [])
    phrases: list[tuple[str, bool]] = []
    joins = False
    for word, tag in _tagged(text):
        is_nounlike = tag[0] == "n" or tag in ("eng", "x", "j", "i", "l", "vn") or (joins and word.isdigit())
        is_noun = is_nounlike and word.isalnum() and not _ATTRIBUTES.fullmatch(word)
        if is_noun:
            before, named = phrases.pop() if joins else ("", False)
            phrases.append((before + word, named or tag in ("nr", "nrt", "nrfg", "ns", "nt", "nz", "eng", "x")))
        joins = is_noun
    return [(phrase, named) for phrase, named in phrases if len(phrase) > 1]


def _without_opening(name: str) -> str:
    """The name without a leading "What" or "Is", which has a capital only because it opens the sentence."""
    return " ".join(dropwhile(lambda word: not keywords(word), name.removesuffix("'s").split()))


def has_name(text: str) -> bool:
    return any(named for _, named in _subjects(text))


def _topic(earlier: str, answer: str) -> str:
    """What the last exchange was about. A name that the user gave and the answer repeated is preferred."""
    # If the answer is a list, none of its items is the topic, so only the question is used.
    asked, said = _subjects(earlier), [] if references.items(answer) else _subjects(answer[:200])
    candidates = [(2 + 2 * named + 2 * (phrase in answer), phrase) for phrase, named in asked]
    candidates += [(1 + 2 * named + 2 * (phrase in earlier), phrase) for phrase, named in said]
    return max(candidates, key=lambda candidate: candidate[0], default=(0, ""))[1]


def complete(question: str, exchanges: Sequence[tuple[str, str]]) -> str:
    """The question with the subject that it leaves to the earlier exchanges, if it leaves one."""
    if not exchanges or len(question) > 200:
        return question
    if pointed := [
        found for found in references.resolve(question, exchanges) if found.name and found.is_sure and not found.source
    ]:
        for reference in reversed(pointed):
            before, after = question[: reference.span[0]], question[reference.span[1] :]
            question = before + reference.name[:_MAX_NAME_CHARS] + after
        return question
    earlier, answer = complete(exchanges[-1][0], exchanges[-4:-1])[:300], exchanges[-1][1]
    topic, space = _topic(earlier, answer), "" if _HAN.search(question) else " "
    if not topic or topic.lower() in question.lower():
        return question
    pronoun = None if _EMPTY_IT.search(question) else _PRONOUN.search(question)
    if pronoun and _PERSON.fullmatch(pronoun[0]) and re.search(r"(?i)\bwho\b|谁", earlier):  # the answer named them
        topic = next((name for name, named in _subjects(answer[:200]) if named and name not in earlier), topic)
    if pronoun and not _has_antecedent(question[: pronoun.start()]):
        ending = "'s" * (pronoun[0].lower() in ("its", "their", "his"))
        name = "in " * (pronoun[0] == "there") + topic + ending
        return question[: pronoun.start()] + name + question[pronoun.end() :]
    subjects = _subjects(question)
    if (swap := _WHAT_ABOUT.fullmatch(question)) and not re.search("什么|怎|哪|谁|几|多少", new := swap[1] or swap[2]):
        same_kind = topic in earlier and has_name(new)
        return earlier.replace(topic, new) if same_kind else f"{keywords(earlier) if topic in earlier else topic} {new}"
    stands_alone = subjects or re.match(r"怎么(?!样).{2}|如何", question)
    return question if stands_alone else f"{topic}{space}{question}"


def _has_antecedent(before: str) -> bool:
    return has_name(before) or len(before.split()) > 6 or bool(re.match("(?i)which|the ", before) and _subjects(before))


def split(question: str) -> list[str]:
    """One query for each side of a comparison, or for each question of several. Otherwise none."""
    text = question.strip(" ?？。.!！")
    for pattern in _COMPARISONS if len(text) <= 200 else ():
        if match := pattern.fullmatch(text):
            sides = [*_sides(match["all"]), *filter(None, [match.groupdict().get("other")])]
            about = re.sub(r"更|比较|较|是?(?:多少|什么)|[早晚高低大小多少好长短]一?[些点]?$", "", match["about"] or "")
            about = about if _HAN.search(about) else keywords(about)
            if len(sides) > 1 and all(map(_is_a_thing, sides)):
                return [f"{side} {about}".strip() for side in sides]
    parts = [part.strip() for part in re.split(r"\? |？", text) if len(part.strip()) > 3]
    return [complete(part, [(parts[0], "")] if i else []) for i, part in enumerate(parts)] if 1 < len(parts) < 5 else []


def _is_a_thing(side: str) -> bool:
    """A short noun phrase, and not a piece of a sentence or a title."""
    is_clause = re.search(r"(?i)\b(?:what|who|how|when|is|won|from|last|summary)\b|^我|[想要去]", side)
    return 0 < len(side.split()) <= 4 and not is_clause and side.count("《") == side.count("》")


def _sides(text: str) -> list[str]:
    if not _HAN.search(text):
        # Where a stronger word parts the sides, "and" is inside a name: "Bang and Olufsen vs Bose".
        parted = [side.strip() for side in _AGAINST.split(text)]
        is_unclear = text.count(" and ") > 1  # we cannot tell which "and" is inside a name
        is_parted = ", " not in text and (len(parted) > 1 or is_unclear)
        return parted if is_parted else [side.strip() for side in _BETWEEN.split(text)]
    sides = [""]
    for word, _ in _tagged(text):  # by words, as 和 is also in 共和国
        if word in ("和", "与", "跟", "、", "还是", "vs", "VS"):
            sides.append("")
        else:
            sides[-1] += word
    return [side.strip() for side in sides]


def keywords(text: str) -> str:
    if not _HAN.search(text):
        return " ".join(_FILLER.sub(" ", text).split())
    words = (word for word, tag in _tagged(text) if tag[0] not in "ryupce" or tag == "eng")
    return " ".join(word for word in words if word.isalnum() and word not in _CHINESE_FILLER)
