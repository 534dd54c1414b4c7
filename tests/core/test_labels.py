"""A sentence brings the label that governs it, and what markup alone says is not lost."""

import pytest
from builders import EVIDENCE, PAGES, QUESTION, assistant, chat, fit, search, sent, small_talk, user

from ctxbudget.compressors.blocks import Kind, split
from ctxbudget.compressors.reading.pages import clean

TEXTS = [page["content"] for page in PAGES]  # the third holds the evidence, in its fifth sentence
NAMES = ["Ines Marr", "Tom", "闻溪"]


def fetched(page, question=QUESTION, **settings):
    request = search(page, question, name="fetch", arguments={"url": "https://a.example/x"})
    return fit(request, **{"max_input_tokens": 230} | settings).request["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("form", "label"),
    [
        ("{name}: {text}", "闻溪:"),
        ("**{name}**: {text}", "**闻溪**:"),
        ("[00:{n}5:10] {name}: {text}", "[00:35:10] 闻溪:"),
        ("{name} 00:{n}5:10\n{text}", "闻溪 00:35:10"),
        ("{name}\n{text}", "闻溪"),
        ("4.{n} {head}\n\n{rest}", "4.3"),
        ("Article {n}. {head}\n\n{rest}", "Article 3."),
        ("第{n}条 {head}\n{rest}", "第3条"),
        ("--- Page {n} ---\n{text}", "Page 3"),
        ("<!-- p{n} -->\n\n{text}", "<!-- p3 -->"),
        ("v2.{n}.0 (2026-0{n}-01)\n\n{text}", "v2.3.0"),
        ("From https://s{n}.example/a\n{text}", "https://s3.example/a"),
    ],
)
def test_the_label_above_or_before_a_sentence_comes_with_it(form, label):
    parts = [
        form.format(
            n=n, name=NAMES[(n - 1) % 3], text=text, head=text.partition(". ")[0] + ".", rest=text.partition(". ")[2]
        )
        for n, text in enumerate(TEXTS[:9], 1)
    ]
    before, found, _ = fetched("\n\n".join(parts)).partition(EVIDENCE)
    other = label.replace("3", "2").replace("闻溪", "Tom")
    assert found and label in before and other not in before[before.rindex(label) :]


def test_a_footer_governs_the_text_above_it():
    after = fetched("\n\n".join(f"{text}\nSheet {n} of 9" for n, text in enumerate(TEXTS[:9], 1))).partition(EVIDENCE)[
        2
    ]
    assert after.partition("Sheet ")[2].startswith("3 of 9")


def test_the_items_of_a_plain_list_do_not_govern_what_follows():
    text = "1. Pack.\n2. Walk.\n3. Board.\n\n" + "\n\n".join(TEXTS)
    assert not any(block.labels for block in split(text))


def test_a_row_keeps_the_cell_that_spans_it():
    rows = "".join(
        "<tr>" + f"<td>Boat {i}</td>" + f'<td rowspan="10">Quay {i}</td>' * (i % 10 == 0) + f"<td>Crew {i}</td></tr>"
        for i in range(40)
    )
    assert "| Boat 27 | Quay 20 | Crew 27 |" in clean(f"<html><body><table>{rows}</table></body></html>")
    table = "| Quay | Boat |\n|-|-|\n" + "\n".join(f"| {f'Quay {i}' * (i % 10 == 0)} | Boat B{i}X |" for i in range(90))
    assert "Quay 20 " in fetched(table, "Where does B27X moor?", max_input_tokens=150)


@pytest.mark.parametrize(
    ("markup", "plain"),
    [
        ("<mfrac><mrow><mi>a</mi><mo>+</mo><mn>1</mn></mrow><mn>8</mn></mfrac>", "(a+1)/8"),
        ("<msqrt><msup><mi>x</mi><mn>2</mn></msup></msqrt><mo>&lt;</mo><mn>3</mn>", "√(x^2)<3"),
        ('<semantics><mi>x</mi><annotation encoding="application/x-tex">x_0</annotation></semantics>', "$x_0$"),
    ],
)
def test_a_formula_is_spelled_out(markup, plain):
    assert f"Take {plain} of it." in clean(f"<html><body><p>Take <math>{markup}</math> of it.</p></body></html>")


def test_a_picture_goes_with_its_text_and_another_is_counted():
    page = "\n\n".join(
        f"## {p['title']}\n\n{p['content']}\n\n![](https://i.example/{n}.png)" for n, p in enumerate(PAGES)
    )
    page = page.replace(EVIDENCE, "").replace(
        "![](https://i.example/2.png)", f"{EVIDENCE}\n\n![](https://i.example/2.png)"
    )
    fitted = fit(search(page, name="fetch"), keep=0.9)
    assert "i.example/2.png" in str(fitted.request) and "i.example/4.png" not in str(fitted.request)
    assert "pictures" in fitted.report.sources[0].reason
    assert "![A quay](/q.png)" in clean('<html><body><p>See it. <img src="/q.png" alt="A quay"></p></body></html>')


def test_a_comment_in_markdown_may_hold_the_fact():
    page = "\n\n".join(
        f"## `boat.{name}()`\n\n<!-- since: 4.{n} -->\n\n{TEXTS[n]}"
        for n, name in enumerate(["moor", "bail", "tack", "reef"] * 2)
    )
    assert "since: 4.3" in fetched(page, "Since which version is there boat.reef()?", max_input_tokens=300)


@pytest.mark.parametrize(
    "cue",
    [
        "{n}\n00:{n:02}:00,000 --> 00:{n:02}:04,000\n{words}\n",
        "{n:02}:00.000 --> {n:02}:04.000 align:start\n<c>{words}</c>\n",
    ],
)
def test_subtitles_are_ranked_as_prose_with_their_times(cue):
    sentences = [f"{sentence}." for text in TEXTS[1:4] for sentence in text.rstrip(".").split(". ")]
    halves = [half for s in sentences for at in [s.index(" ", len(s) // 3)] for half in (s[:at], s[at + 1 :])]
    text = fetched("\n".join(cue.format(n=n, words=words) for n, words in enumerate(halves)))
    assert f"{2 * sentences.index(EVIDENCE)}:00] {EVIDENCE}" in text and "-->" not in text


def test_contents_and_link_definitions_are_furniture():
    titles = [page["title"] for page in PAGES[:5]]
    text = "\n".join(f"{n}. {title}" for n, title in enumerate(titles, 1))
    text += (
        "".join(f"\n\n## {title}\n\n{body}" for title, body in zip(titles, TEXTS, strict=False))
        + "\n\n[boats]: https://b.example"
    )
    kinds = [block.kind for block in split(text)]
    assert kinds[:5] + kinds[-1:] == [Kind.NAVIGATION] * 6 and kinds.count(Kind.NAVIGATION) <= 7


def test_the_same_sentence_in_two_sources_is_two_facts_and_twice_in_one_is_one():
    pets = "Dogs of any size may travel on the upper deck of this boat for nothing."
    pages = [
        {"title": name, "url": f"https://{name}.example", "content": f"{pets}\n\n{TEXTS[n]}\n\n{pets}"}
        for n, name in ((3, "Tern"), (4, "Skua"))
    ]
    assert sent(search([*pages, *PAGES[5:]], "Can dogs travel on the Tern and the Skua?")).count(pets) == 2


def test_a_fetched_page_is_one_source_whatever_it_links_to():
    page = "\n\n".join(
        f"[{p['title']}]({'https://a.example/x' if not n else p['url']})\n{p['content']}" for n, p in enumerate(PAGES)
    )
    assert 'shown="1 of 1"' in fetched(page)


def test_named_speakers_keep_their_names_and_a_teams_task_stays():
    def named(name, text):
        return user(text) | {"name": name}

    talk = [m | {"name": "planner"} if m["role"] == "user" else m for m in small_talk(16, 2)]
    task, said = named("lead", "Write a notice for the pier."), named("Ines", "I cannot eat shellfish.")
    request = chat(task, assistant("Yes."), said, assistant("Noted."), *talk, named("planner", "Who avoids shellfish?"))
    text = sent(request, cache_aware=False)
    assert task["content"] in text and "user (Ines): I cannot eat shellfish." in text
    assert "user (Ines): I cannot" in sent(fit(request, cache_aware=False).request, max_input_tokens=500)


def test_a_greeting_is_not_recalled_for_its_name():
    lines = [
        "Ines: Hello Tom!",
        "Tom: Hi Ines!",
        "Ines: Thanks, Tom.",
        "Tom: I keep three goats on the hill behind the chapel.",
    ]
    talk = [(user, assistant)[i % 2](line) for i, line in enumerate(lines * 3)]
    recalled = fit(
        chat(*talk, *small_talk(14, 2), user("What animals does Tom keep?")),
        cache_aware=False,
        history={"summary_tokens": 0},
    )
    text = recalled.request["messages"][-1]["content"]
    assert "three goats" in text and "Hello Tom" not in text


def test_a_reply_that_was_stored_in_pieces_is_recalled_whole():
    words = PAGES[2]["content"].split(" ")
    pieces = [{"role": "model", "parts": [{"text": " ".join(words[i : i + 7]) + " "}]} for i in range(0, len(words), 7)]
    later = [
        {"role": "user" if m["role"] == "user" else "model", "parts": [{"text": m["content"]}]}
        for m in [*small_talk(14, 2), user(QUESTION)]
    ]
    request = {
        "model": "gemini-2.5-flash",
        "contents": [{"role": "user", "parts": [{"text": "Boats?"}]}, *pieces, *later],
    }
    assert EVIDENCE in str(fit(request, cache_aware=False, max_turns=1).request["contents"][-1])
