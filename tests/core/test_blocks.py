"""What a kept sentence brings with it, from Markdown, HTML and browser snapshots."""

import textwrap

import pytest
from builders import EVIDENCE, LONG_PAGE, PAGES, QUESTION, fit, search, sent

from ctxbudget import Budget, compress
from ctxbudget.compressors.blocks import split

FILLER = "\n\n".join(page["content"] for page in PAGES[3:])
ROWS = "\n".join(f"| Model {chr(65 + i)} | {i + 3} kg | {200 + i} W |" for i in range(25))
STEPS = "\n".join(f"- Pack crate number {i} with straw and label it clearly." for i in range(20))
CODE = '```json\n{\n  "a": ["b.example"],\n\n  "c": 3\n}\n```'


class Only:
    """A ranker that wants one block, so that whatever else is kept was brought by it."""

    def __init__(self, words):
        self.words = words

    def score(self, question, passages):
        return [float(self.words in passage) for passage in passages]


def kept(text, words, tokens=110):
    page = f"{FILLER}\n\n{text}\n\n# Elsewhere\n\n{PAGES[1]['content']}"
    return compress("Which is it?", [page], Budget(max_input_tokens=tokens, ranker=Only(words))).text


@pytest.mark.parametrize(
    ("text", "wanted", "brought"),
    [
        (f"# Plans\n\n## Free\n\n{FILLER}\n\n## Pro\n\n{FILLER}\n\nSeats cost $9.", "$9", ["# Plans\n", "## Pro\n"]),
        (f"Pro plan\n--------\n\n{FILLER}\n\nSeats cost $9.", "$9", ["Pro plan\n--------\n"]),
        (f"Never do any of these:\n\n{STEPS}\n- Stack the kegs.", "kegs", ["Never do any of these:\n"]),
        ("Bring the following:\n- A passport\n- Two photos", "Bring", ["- A passport\n- Two photos"]),
        (f"- On Windows\n{textwrap.indent(STEPS, '  ')}\n  - Run setup.exe", "setup.exe", ["- On Windows\n"]),
        (f"| Name | Weight | Power |\n|-|-|-|\n{ROWS}", "Model T", ["| Name | Weight | Power |\n|-|-|-|\n", "219 W |"]),
        (f"Write this into daemon.json:\n\n{CODE}", "daemon.json", [CODE]),
        (f"Never write this:\n\n{CODE}", "b.example", ["Never write this:", CODE]),
        ("Then run:\n\n    make clean\n    make all", "Then run", ["    make clean\n    make all"]),
        ("The Osprey is our oldest vessel. It holds 90 people.", "90 people", ["The Osprey is our oldest vessel."]),
        ("青川大桥横跨峡谷。它的主跨为1080米。", "1080", ["青川大桥横跨峡谷。"]),
        ("Tickets can be refunded. However, sale fares cannot.", "refunded", ["However, sale fares cannot."]),
        ("门票可以退。但是特价票除外。", "可以退", ["但是特价票除外。"]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_block_brings_what_it_needs(text, wanted, brought):
    out = kept(text, wanted)
    assert all(part in out for part in [wanted, *brought])


def test_a_lead_in_goes_when_its_code_does_not_fit():
    code = "\n".join(f"set option_{i} = {i}" for i in range(100))
    assert "daemon.json" not in kept(f"Write this into daemon.json:\n\n```\n{code}\n```", "daemon.json")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("width", [60, 72, 80, 100])
def test_hard_wrapped_text_is_cut_only_between_sentences(width, newline):
    page = "\n\n".join(textwrap.fill(p["content"], width, break_on_hyphens=False) for p in PAGES).replace("\n", newline)
    (document,) = compress(QUESTION, [page], Budget(max_input_tokens=400)).documents
    assert EVIDENCE in " ".join(document.text.split())
    assert all(page[start].isupper() and page[end - 1] == "." for start, end in document.spans)


def html(body):
    paragraphs = "".join(f"<p>{page['content']}</p>" for page in PAGES[3:6])
    return f"""<!DOCTYPE html><html><head><title>Shop</title></head><body>
    <header><nav><a href="/">Home</a> <a href="/boats">All boats</a></nav><a href="/login">Sign in</a></header>
    <main><h1>Kayaks</h1>{paragraphs}{body}</main>
    <footer>All rights reserved. <a href="/privacy">Privacy policy</a></footer></body></html>"""


MARKUP = {
    "<p>The hull takes 10<sup>5</sup> knocks and 10<sup>-3</sup> of wear.</p>": "10^5 knocks and 10^-3 of",
    "<p>The kayak is <del>$900</del> $700 this week only.</p>": "~~$900~~ $700",
    "<p>The kayak is <s><b>$900</b></s> $700 this week only.</p>": "~~$900~~ $700",
    '<p>The kayak is <span style="text-decoration: line-through">$900</span> $700 now.</p>': "~~$900~~ $700",
    "<p>The kayak was first sold on the 2<sup>nd</sup> of May.</p>": "2nd of May",
}


@pytest.mark.parametrize("markup", MARKUP)
@pytest.mark.parametrize("is_page", [True, False], ids=["page", "snippet"])
def test_raised_and_struck_out_text_keeps_its_meaning(markup, is_page):
    reply = html(markup) if is_page else [{**PAGES[2], "content": markup}, *PAGES[3:]]
    assert MARKUP[markup] in sent(search(reply, "What about the kayak and its hull?"))


def test_html_keeps_its_headings_lists_tables_and_code():
    table = "<table><tr><th>Model</th><th>Weight</th></tr><tr><td>Tern</td><td>19 kg</td></tr></table>"
    body = f"<h2>Care</h2><p>Do this:</p><ul><li>Rinse it</li><li>Dry it</li></ul>{table}<pre>a = 1\nb = 2</pre>"
    text = sent(search(html(body), "Summarise this page."))
    assert all(
        part in text for part in ("## Care\n", "- Rinse it\n- Dry it", "| Tern | 19 kg |", "```\na = 1\nb = 2\n```")
    )
    assert not any(words in text for words in ("All boats", "Sign in", "rights reserved", "Privacy"))


def test_navigation_and_sign_in_lines_in_markdown_go():
    menu = "\n".join(
        f"* [{name}](https://f.example/{i})" for i, name in enumerate(["Last boat", "Skerrow", "Boats back"])
    )
    page = f"[Skip to content](#main)\n{menu}\n\nYou signed in with another tab or window. [Reload](https://f.example) to refresh your session.\n\nSign in\n\n{LONG_PAGE}"
    text = sent(search(page, name="fetch"), max_input_tokens=500)
    assert EVIDENCE in text and not any(words in text for words in ("f.example", "Skip to", "Sign in", "session"))


def playwright():
    nodes = [
        '- searchbox "Search sailings" [ref=e2]',
        '- heading "Timetable" [level=1] [ref=e3]',
        *(f"- paragraph [ref=e{10 + i}]: {page['content']}" for i, page in enumerate(PAGES)),
        '- link "Book the last boat back from Skerrow" [ref=e40] [cursor=pointer]:\n    - /url: /book',
    ]
    tree = "".join(f"\n  {node}" for node in nodes)
    return f"### Page state\n- Page URL: https://f.example/times\n- Page Title: Ferries\n- Page Snapshot:\n```yaml\n- generic [ref=e1]:{tree}\n```"


def devtools():
    nodes = [
        'uid=1_2 searchbox "Search sailings"',
        'uid=1_3 heading "Timetable" level="1"',
        *(f'uid=1_{10 + i} StaticText "{page["content"]}"' for i, page in enumerate(PAGES)),
        'uid=1_40 link "Book the last boat back from Skerrow"',
    ]
    return '## Latest page snapshot\nuid=1_0 RootWebArea "Ferries" url="https://f.example/times"' + "".join(
        f"\n  {node}" for node in nodes
    )


@pytest.mark.parametrize(
    ("snapshot", "name", "parts"),
    [
        (playwright(), "browser_navigate", ["[1] Ferries https://f.example/times\n", "[ref=e40] /book"]),
        (playwright(), "click", ["[ref=e40] /book"]),
        (devtools(), "take_snapshot", ["[1] Ferries https://f.example/times\n", "uid=1_40"]),
    ],
    ids=["playwright", "any tool", "devtools"],
)
def test_a_browser_snapshot_is_a_page_whose_controls_keep_their_references(snapshot, name, parts):
    fitted = fit(search(snapshot, name=name), max_input_tokens=300)
    text = fitted.request["messages"][-1]["content"]
    assert all(part in text for part in [EVIDENCE, "# Timetable\n", *parts]) and "<cut" not in text
    assert fit(fitted.request, max_input_tokens=300).request == fitted.request


def test_a_long_chinese_list_item_is_cut_between_its_sentences():
    item = "".join(f"第{i}号码头在夏天每天早上都有一班开往北岛的渡船。" for i in range(12))
    out = kept(f"- {item}退票要在开船前两小时办理。", "退票")
    assert "退票要在开船前两小时办理。" in out and "第5号码头" not in out


@pytest.mark.parametrize("gap", ["  ", "\u3000\u3000", "   \t", " \u00a0"])
def test_chinese_lines_that_a_search_engine_ran_together_come_apart(gap):
    lines = [
        "灯塔协会公布了今年全部获奖者的名单",
        "最佳守塔人：北岬灯塔的周海生",
        f"最佳修复工程由东礁灯塔获得，{gap}历时三年",
    ]
    lines.append("2024年的颁奖礼将在港口的旧仓库举行。")
    text = gap.join(lines)
    assert [text[block.start : block.end] for block in split(text)] == lines


@pytest.mark.parametrize(
    "text",
    [
        "The keeper’s log  was found in the tower  after the storm  had passed over the bay.",
        "灯塔协会今天公布了全部获奖者  名单见下文。",
        "~~灯塔协会原定在今年春天公布全部获奖者的名单  并且在港口的旧仓库举行颁奖礼和庆祝晚会~~后来改到了秋天再办。",
    ],
)
def test_spare_spaces_do_not_break_an_english_a_short_or_a_struck_out_sentence(text):
    assert len(split(text)) == 1


def test_speakers_lines_stay_apart_without_full_stops():
    lines = [
        "Ana: we went up to the old lighthouse on Sunday. It took us ages",
        "Joel: I hear that the path is closed until the spring. Is it still",
        "Ana: no they opened it again last week. The ticket was nine pounds",
    ]
    text = "\n".join(lines)
    assert not any("\n" in text[block.start : block.end] for block in split(text))


@pytest.mark.parametrize("aside", ["(c. 1200)", "(b. 1931)", "approx. 30 km", "see pp. 3-4", "vol. 2", "i.e. Rome"])
def test_an_abbreviation_does_not_end_a_sentence(aside):
    sentences = [f"The old tower stands there, {aside} by the sea.", "It fell.", "12 people saw it."]
    text = " ".join(sentences)
    assert [text[block.start : block.end] for block in split(text)] == sentences
