"""Hide phone, identity and card numbers as people type them. Dates, prices, versions and URLs stay."""

import re
import unicodedata

from ..documents import URL

# Digits with the separators that people use. Whether a run is private is decided on the whole of it.
_RUN = re.compile(
    rf"{URL.pattern}"
    rf"|(?<![\d$€£¥￥])(?<!\d\.)[+＋]?[(（]?\d(?:[)）]?[ \-.‐–－\u00a0\u3000]?[(（]?\d){{6,60}}[Xx]?(?![A-Za-z\d_])"
)
_AMOUNT = re.compile(r"\.\d|[元%％]|\s?(?:[元台吨米次]|[万亿][元美人]|美元|dollars|USD|EUR|RMB|bytes|tokens|km\b)")
_IN_A_CODE = re.compile(r"(?<![A-Za-z])(?!(?i:vx|wx|qq|tel|phone|id|card)$)[A-Za-z_]+$")
_CUE_END = r"(?:号码?| ?(?:number|no\.?|us|me))?(?: is| at| on|是|为)?[\s:：=.]{0,3}$"
_SAYS_PHONE = re.compile(
    rf"(?:(?<![a-z])(?:tel|(?:tele)?phone|call|mobile|cell|fax|whatsapp)|电话|手机|热线|联系方式|致电|拨打"
    rf"|传真){_CUE_END}",
    re.I,
)
_SAYS_CARD = re.compile(rf"(?:card|卡|账号){_CUE_END}", re.I)
_SAYS_ID = re.compile(rf"身份证{_CUE_END}")
_DATE_OR_VERSION = re.compile(
    r"(?:19|20)\d\d[-.]\d\d?[-.]\d\d?(?: .*)?|\d\d?[-.]\d\d?[-.](?:19|20)\d\d"
    r"|\d{1,3}(?:\.\d{1,4}){3}(?<!\.\d{3}\.\d{3}\.\d{4})"
    r"|(?:(?:19|20)\d\d[- ]?){2,}|\d+\.\d+"
)
_CHINESE_ID = re.compile(r"[1-9]\d{5}(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d{4}[\dX]")
_PHONE = re.compile(
    r"""(?:(?:00)?86[ -]?)?1[3-9]\d[ .-]?\d{4}[ .-]?\d{4}   # Chinese mobile
    | \(?0\d{2,3}[) -]{1,2}\d{3,4}[ -]?\d{4}                # with an area code
    | (?:1[ .-])?(?:\(\d{3}\)[ ]?|\d{3}[ .-])\d{3}[ .-]\d{4}  # North American
    | 0\d{4}[ ]\d{3}[ ]?\d{3}""",
    re.X,
)


def mask(text: str, phones: bool = True) -> str:
    def masked(run: re.Match[str]) -> str:
        return _masked(run[0], text[max(0, run.start() - 24) : run.start()], text[run.end() : run.end() + 9], phones)

    return _RUN.sub(masked, text)


def _masked(run: str, before: str, after: str, phones: bool) -> str:
    if run.startswith("http"):
        return run
    # A unit belongs to the last number of a run alone, and a code's letters to the first.
    spaces = [space.start() for space in re.finditer(r"\s", run)]
    if _AMOUNT.match(after):
        return _masked(run[: spaces[-1]], before, "", phones) + run[spaces[-1] :] if spaces else run
    if _IN_A_CODE.search(before):
        return run[: spaces[0] + 1] + _masked(run[spaces[0] + 1 :], "", after, phones) if spaces else run
    if (kind := _kind(run, before)) == "phone" and not phones:
        return run
    if kind:
        return ("" if re.search("[)）]", run) else run[: run[0] in "(（"]) + f"[{kind}]"
    # Two numbers may stand side by side: take the longest private start, and go on with the rest.
    for at in reversed(spaces):
        if kind := _kind(run[:at], before):
            start = run[:at] if kind == "phone" and not phones else f"[{kind}]"
            return start + run[at] + _masked(run[at + 1 :], "", after, phones)
    return run[: spaces[0] + 1] + _masked(run[spaces[0] + 1 :], "", after, phones) if spaces else run


def _kind(run: str, before: str) -> str:
    typed = re.sub("[‐–]", "-", unicodedata.normalize("NFKC", run)).upper()
    typed = typed if ")" in typed else typed.lstrip("(")
    digits = re.sub(r"[^0-9X]", "", typed)
    if _DATE_OR_VERSION.fullmatch(typed):
        return ""
    if _CHINESE_ID.fullmatch(digits) or re.fullmatch(r"\d{3}-\d\d-\d{4}", typed) or _SAYS_ID.search(before):
        return "id"
    if not digits.isdigit():
        return ""
    if _PHONE.fullmatch(typed) or (7 <= len(digits) <= 15 and (typed[0] == "+" or _SAYS_PHONE.search(before))):
        return "phone"
    grouped = re.fullmatch(r"\d{4}(?:[ -]\d{4}){3}(?:[ -]?\d{1,3})?", typed)
    shaped = grouped or re.fullmatch(r"\d{15,19}|\d{4}[ -]\d{6}[ -]\d{5}", typed)
    is_card = shaped and (_SAYS_CARD.search(before) or (digits[0] in "3456" and (grouped or _luhn(digits))))
    return "card" if is_card else ""


def _luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0
