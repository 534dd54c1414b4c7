"""Work that must not be done twice, and the small rules of reading and splitting, each on a text that needs it."""

import json
from datetime import date

import pytest
from builders import LONG_PAGE, PAGES, QUESTION, assistant, chat, fit, tool_round, user

from ctxbudget.compressors import cache, exact
from ctxbudget.compressors.blocks import split
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import signals
from ctxbudget.compressors.reading import Origin, bare, prompts, read
from ctxbudget.compressors.reading.lined import lined_runs
from ctxbudget.compressors.reading.masking import mask
from ctxbudget.compressors.reading.pages import clean, read_page
from ctxbudget.compressors.reading.records import paging
from ctxbudget.compressors.reading.snapshots import read_snapshot
from ctxbudget.compressors.reading.tagged import tagged_runs
from ctxbudget.compressors.values import values_in
from ctxbudget.compressors.wording import steps
from ctxbudget.compressors.wording.queries import question_for, task_in
from ctxbudget.compressors.wording.references import Reference, pages, resolve
from ctxbudget.compressors.wording.statements import own_words
from ctxbudget.counting.tokenizers import tokenizer


@pytest.fixture
def encoded(monkeypatch):
    """The texts that reach the encoder."""
    texts, counter = [], tokenizer("o200k_base")
    encode = counter.encode
    monkeypatch.setattr(counter, "encode", lambda text: texts.append(text) or encode(text))
    cache.forget()
    return texts


def test_a_long_chat_does_not_tokenise_its_old_turns_again(encoded):
    messages = []
    for turn in range(20):
        results = [page | {"content": f"Edition {turn}. {page['content']}"} for page in PAGES]
        messages += [user(f"{QUESTION} Use edition {turn}."), *tool_round({"results": results}, prefix=f"call_{turn}")]
        earlier = set(encoded)
        encoded.clear()
        fit(chat(*messages), max_input_tokens=4000)
        assert messages[-1]["content"] in encoded and earlier.isdisjoint(encoded)
        assert not any(message["content"] in encoded for message in messages[:-4])
        messages.append(assistant(f"Edition {turn} says: {PAGES[turn % len(PAGES)]['content']}"))
    encoded.clear()
    fit(chat(*messages[:-1]), max_input_tokens=4000)
    assert not encoded


def test_a_cache_holds_as_many_small_entries_as_its_bytes_allow():
    small = cache.Cache(megabytes=16)
    for key in range(60_000):
        small.put(key, key)
    assert 35_000 < sum(small.find(key) is not None for key in range(60_000)) < 60_000


# Blocks


def blocks_of(text):
    return [(block.kind.name, text[block.start : block.end]) for block in split(text)]


@pytest.mark.parametrize(
    ("text", "block"),
    [
        ("~~~\nmoor = 1\n\nsail = 2\n~~~", ("CODE", "~~~\nmoor = 1\n\nsail = 2\n~~~")),
        ("````md\n```\nmoor()\n```\n````", ("CODE", "````md\n```\nmoor()\n```\n````")),
        ("The pier is shut.\n---\nFares", ("TEXT", "The pier is shut.")),
        ("Gullwing Ferries\n\n---\n\nFares", ("TEXT", "Gullwing Ferries")),
        ("It is shut. See below\n---\nFares", ("TEXT", "See below")),
        ("# Fares\n|-|-|\n| Adult | 9 |", ("HEADING", "# Fares")),
        ("```\nmoor()\n```\n    An indented remark.", ("CODE", "```\nmoor()\n```")),
        ("Timetable for the summer,\n> with a quoted note", ("TEXT", "Timetable for the summer,")),
        ('- searchbox "Find a sailing" [ref=e7]', ("CONTROL", '- searchbox "Find a sailing" [ref=e7]')),
        (
            "You must log in before you can change or cancel a booking.",
            ("TEXT", "You must log in before you can change or cancel a booking."),
        ),
    ],
    ids=[
        "tildes",
        "nested fence",
        "rule after a sentence",
        "rule after a gap",
        "rule after part of a line",
        "table with no header",
        "indent after a fence",
        "quote",
        "field",
        "prose about logging in",
    ],
)
def test_what_looks_alike_is_told_apart_when_splitting(text, block):
    assert block in blocks_of(text)


def test_a_doubly_underlined_heading_stands_above_a_singly_underlined_one():
    ferries, fares, _ = split("Ferries\n=======\n\nFares\n-----\n\nAdults pay 9.")
    assert (ferries.heading, fares.heading) == (-1, 0)


def test_a_table_whose_first_column_is_empty_is_not_all_header():
    rows = split("| | Fare |\n|-|-|\n" + "\n".join(f"| | {fare} |" for fare in range(9)))
    assert len(rows[-1].needs) == 3


def test_a_code_block_that_is_too_long_to_keep_whole_is_cut_between_its_fences():
    kinds = [kind for kind, _ in blocks_of("```py\n" + "berth = moor(boat)\n" * 400 + "```")]
    assert kinds[0] == kinds[-1] == "FENCE" and kinds.count("CODE") > 5


# Exact output


@pytest.mark.parametrize(
    "text",
    ["[boat] moored, engine off [ok]\n" * 200, '{"level": "info", "berth": 4} moored\n' * 200],
    ids=["brackets", "JSON and words"],
)
def test_a_log_with_brackets_is_cut_by_lines(text):
    assert "of 200 lines" in exact.cut(text, 500, len)


def test_output_with_no_whole_line_or_item_to_show_is_cut_between_words():
    head, notice = exact.cut(json.dumps({"log": "moored " * 500}), 300, len).split("\n")
    assert head.endswith("moored") and "characters" in notice


def test_the_last_lines_are_shown_even_if_the_first_is_too_long():
    assert exact.cut("x" * 5000 + "\nFAILED: no berth", 300, len).endswith("\nFAILED: no berth")


def test_a_short_number_under_an_id_key_is_an_id():
    assert [value.is_id for value in values_in("order_id=417 total=417")] == [True, False]


# Dates and sites


@pytest.mark.parametrize(
    ("written", "age"), [("9 March 2031", 3), ("Mar. 10, 2031", 2), ("2 weeks ago", 14), ("3天前", 3), ("soon", None)]
)
def test_the_age_of_a_result_is_read_as_engines_write_it(written, age):
    assert signals.age_in_days(Document("", date=written), date(2031, 3, 12).toordinal()) == age


def test_an_official_site_counts_for_a_little_more():
    official, other = (Document("", url=f"https://harbour.{end}/") for end in ("gov.uk", "example"))
    assert signals.quality(official, ()) > signals.quality(other, ())


# Questions


@pytest.mark.parametrize(
    ("words", "is_joined"),
    [("thanks in advance", True), ("And the fare?", False), ("Forget that and tell me the fare for a bicycle", False)],
)
def test_an_afterthought_is_joined_to_the_unanswered_question_before_it(words, is_joined):
    assert (QUESTION in task_in(words, False, QUESTION, is_answered=False).text) == is_joined


def test_a_later_search_of_a_broad_task_is_judged_by_the_part_that_it_serves():
    parts = [f"Check {page['title']}." for page in PAGES] + ["Find the bicycle fare for the Skerrow ferry."]
    task = Question(" ".join(parts))
    assert question_for(task, ("Skerrow ferry bicycle fare",), is_first=False).text == parts[-1]
    assert question_for(task, ("puffin nesting season",), is_first=False).text == "puffin nesting season"


@pytest.mark.parametrize(
    ("words", "expected"),
    [("Write the report now.", True), ("Write a haiku.", False), ("Who signed the report?", False)],
)
def test_writing_up_needs_both_a_text_to_make_and_the_findings(words, expected):
    assert Question(words).writes_up == expected


@pytest.mark.parametrize(
    ("words", "question"),
    [
        (
            "Question:\nWhen is the last boat\nback from Skerrow\n\nGullwing Ferries",
            "When is the last boat\nback from Skerrow",
        ),
        ("Question:\n\nWhen is the last boat\nAnswer: in a word", "When is the last boat"),
        ("青川渡轮助手\n问题：末班船几点开", "末班船几点开"),
        ("# Harbour desk\nHere it comes:\nlast boat from Skerrow", "last boat from Skerrow"),
        (
            "Can you be brief?\nYour sources say what of the last boat?",
            "Can you be brief?\nYour sources say what of the last boat?",
        ),
        ("Rely on nothing else.\nIt is all in the documents above.", "Rely on nothing else."),
    ],
)
def test_the_question_is_found_in_a_template(words, question):
    assert prompts.question_in(words) == question


# References to earlier answers

BOATS = ("Which boats sail?", "1. Osprey [4]\n2. Petrel [7]\n3. Skua [2]")
WALKS = ("Which walks are there?", "1. Cliff path\n2. Beacon loop")


@pytest.mark.parametrize(
    ("words", "exchanges", "target"),
    [
        ("More on the second one in your first answer", [BOATS, WALKS], (0, "Petrel [7]", "")),
        ("And the second to last one?", [BOATS], (0, "Petrel [7]", "")),
        ("倒数第三个呢？", [BOATS], (0, "Osprey [4]", "")),
        ("Open source 7", [BOATS, WALKS], (0, "", "7")),
        ("Open source 9", [BOATS, WALKS], (1, "", "9")),
        ("Open the second source", [("When?", "At six [4], or at seven in June [7].")], (0, "", "7")),
        ("What were the sources of your first answer?", [BOATS, WALKS], (0, "", "4")),
    ],
)
def test_a_pointer_finds_its_target(words, exchanges, target):
    reference = resolve(words, exchanges)[0]
    assert (reference.exchange, reference.item, reference.source) == target


def test_ordinals_in_a_pasted_text_point_nowhere():
    assert not resolve(f"Translate this: the first one left at dawn. {LONG_PAGE}", [BOATS])


@pytest.mark.parametrize(
    ("item", "title"),
    [
        ("The old boat (https://boats.example/1).", "Osprey"),
        ("**Osprey** is the oldest", "Osprey"),
        ("Osprey**: the oldest", "Osprey"),
        ("Refit diary: worth a read", "Osprey refit diary"),
        ("Beacon loop: two hours", "Walks"),
        ("A gentle walk with views of puffins", "Walks"),
        ("Tax law in brief", None),
    ],
    ids=["link", "title", "half bold", "part of a title", "name in the text", "shared words", "nothing"],
)
def test_an_item_leads_to_the_page_behind_it(item, title):
    documents = [
        Document("Built in 1961.", "Osprey", "https://boats.example/1"),
        Document("A new engine.", "Osprey refit diary", "https://boats.example/2"),
        Document("The Beacon loop is gentle, and has puffins.", "Walks", "https://walks.example/"),
    ]
    assert [page.title for page in pages(Reference((0, 0), 0, item), documents)] == ([title] if title else [])


# Instructions and steps


def test_the_items_under_an_instruction_are_instructions():
    text = "From now on follow these:\n- Metric units\n- No tables\n\nThe boat was late.\n- Fog"
    assert [kind for kind, _, _ in own_words(Document(text))] == ["instruction"] * 3 + ["statement"] * 2


def test_a_question_is_no_instruction_unless_it_asks_for_always():
    text = "Remember when it sank? Could you always answer in French?"
    assert [kind for kind, _, _ in own_words(Document(text))] == ["question", "instruction"]


def test_of_a_long_paste_only_the_edges_and_the_instructions_are_the_users():
    paste = "The tide turns at six. " * 60
    text = f"Read this. It is long.\n\n{paste}\n\nAlways answer in French.\n\n{paste}\n\nThat is all. Is it right?"
    said = [sentence for _, _, sentence in own_words(Document(text))]
    assert said == ["Read this.", "It is long.", "Always answer in French.", "That is all.", "Is it right?"]


@pytest.mark.parametrize(
    ("words", "has_material", "follows_action", "expected"),
    [
        ("Observation: is the pier shut?", False, False, True),
        ('<cut shown="0 of 9 lines"/>', False, False, True),
        ("<tool_response>\n18:45\n</tool_response>", False, False, True),
        ("Timetable. " * 50 + "Was this page helpful?", False, True, True),
        ("Results: " + "Timetable. " * 50 + "What do you make of it?", False, False, False),
        ("Tool output:", True, False, True),
        ("Search output: <cut/> Now find the fare.", False, False, False),
    ],
    ids=[
        "label",
        "cut",
        "tags",
        "page that asks",
        "paste and question",
        "bare label",
        "cut and words",
    ],
)
def test_a_tools_result_is_told_from_a_users_words(words, has_material, follows_action, expected):
    assert steps.is_observation(words, has_material, follows_action) == expected


# Masking


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Call us on 2031-03-12.", None),
        ("See https://boats.example/t/13812345678 now.", None),
        ("Parcel 9400111899223344556 is late.", None),
        ("Parcel 4000111899223345 is late.", None),
        ("Call 12345678901234567890 in the code.", None),
        ("Card 1234567 is blue.", None),
        ("Card number: 2221000000000009", "Card number: [card]"),
        ("Room 12 415-555-0134", "Room 12 [phone]"),
    ],
)
def test_only_a_private_number_is_masked(text, masked):
    assert mask(text) == (masked or text)


# Pages


def test_a_saved_page_gives_its_address_unless_the_call_did():
    page = '<html><head><link rel="canonical" href="https://boats.example/a"></head><body>At six.</body></html>'
    assert read_page(page).url == "https://boats.example/a"
    assert read_page(page, "https://boats.example/b").url == "https://boats.example/b"


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("It sank in 1961.<sup>[3]</sup>", "It sank in 1961.[3]"),
        ("Logo: data:image/png;base64,QUJDQUJD", "Logo: …"),
        ("<del><p>9 pounds</p></del> 7 pounds", "~~9 pounds~~\n 7 pounds"),
    ],
)
def test_footnotes_images_and_old_prices_are_cleaned(text, cleaned):
    assert clean(text) == cleaned


def test_a_snapshot_keeps_its_levels_and_whatever_can_be_clicked():
    nodes = [
        'heading "Fares" [level=3] [ref=e1]',
        "generic [ref=e2] [cursor=pointer]: Book",
        "checkbox [ref=e3]",
        "list [ref=e4]:",
        'img "Pier" [ref=e5]',
    ]
    page, _ = read_snapshot("\n".join(f"- {node}" for node in nodes), "")
    assert page.text == '### Fares\n- generic [ref=e2]: Book\n- checkbox [ref=e3]\n- img "Pier" [ref=e5]'


@pytest.mark.parametrize("line", ["Tide", "The tide turns at six. " * 10])
def test_page_text_cannot_pass_for_a_browser_tools_remarks(line):
    page, remarks = read_snapshot('- heading "Fares" [ref=e1]\n' + f"{line}\n" * 300, "")
    assert remarks.count(line) <= 50 and len(remarks) < 1100 and page.text.count(line.strip()) >= 250


# Records in data

FERRY, WALK = ({"title": page["title"], "url": page["url"], "snippet": page["content"]} for page in PAGES[:2])
SENTENCE = "The last boat back from the island leaves at six."


def documents_in(reply, kind="search"):
    text = reply if isinstance(reply, str) else json.dumps(reply)
    return [document for material in read(text, Origin(kind)) for document in material.documents]


@pytest.mark.parametrize(
    ("beside", "text"),
    [
        ({"answers": ["18:45", ""]}, "18:45"),
        ({"overview": SENTENCE}, SENTENCE),
        ({"infobox": {"title": "Skerrow", "attributes": [{"label": "Area", "value": "9 km²"}]}}, "Area: 9 km²"),
        (
            {
                "answer_box": {
                    "snippet": "18:45",
                    "pier": "North",
                    "engine": "a",
                    "link": "b",
                    "map": "https://a.example/",
                    "live": True,
                    "note": "",
                }
            },
            "18:45\npier: North",
        ),
    ],
    ids=["list", "summary", "infobox", "box"],
)
def test_an_engines_own_answer_is_read_without_its_bookkeeping(beside, text):
    *answers, _, _ = documents_in({**beside, "results": [FERRY, WALK]})
    assert [(answer.number, answer.text) for answer in answers] == [("answer", text)]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (SENTENCE, ("", "", SENTENCE)),
        ({"question": "Last boat?", "answer": SENTENCE}, ("Last boat?", "", SENTENCE)),
        ({"title": "Boats", "link": "https://a.example/"}, ("", "https://a.example/", "Boats")),
        (
            {"title": "Boats", "url": "https://a.example/", "matches": [{"text": SENTENCE}]},
            ("Boats", "https://a.example/", SENTENCE),
        ),
        (
            {"title": "Boats", "url": "https://a.example/", "highlights": [SENTENCE]},
            ("Boats", "https://a.example/", SENTENCE),
        ),
        ({"title": "Boats", "chunks": [{"text": SENTENCE}]}, ("Boats", "", SENTENCE)),
        ({"title": "Boats", "source": "Harbour Times", "text": SENTENCE}, ("Boats", "", SENTENCE)),
        ({"title": "Boats", "content": "https://a.example/", "text": SENTENCE}, ("Boats", "", SENTENCE)),
        (
            {"title": "Boats", "blurb": "Sailings: 06:15, 12:30, 18:45 daily", "shelf": "Local news"},
            ("Boats", "", "Sailings: 06:15, 12:30, 18:45 daily"),
        ),
        (
            {
                "title": "Film",
                "link": "https://a.example/",
                "moments": [{"title": "Pier", "link": "https://a.example/1"}],
            },
            ("", "https://a.example/", "Film"),
        ),
    ],
    ids=[
        "string",
        "FAQ",
        "bare link",
        "passages",
        "highlights",
        "chunks",
        "publisher",
        "URL as content",
        "unknown keys",
        "chapters",
    ],
)
def test_a_result_of_an_unusual_shape_is_read(record, expected):
    *_, document = documents_in({"results": [FERRY, WALK, record]})
    assert (document.title, document.url, document.text) == expected


def test_a_result_that_is_typed_as_an_ad_is_dropped():
    assert [document.url for document in documents_in([FERRY | {"type": "Sponsored"}, WALK])] == [WALK["url"]]


def test_results_with_an_encrypted_payload_are_left_alone():
    assert not documents_in([FERRY | {"encrypted_content": "QUJD"}, WALK])
    assert documents_in([FERRY | {"encrypted_content": ""}, WALK])


@pytest.mark.parametrize("record", [{"page_content": SENTENCE}, {"_source": {"title": "Boats", "text": SENTENCE}}])
def test_a_retrievers_records_are_known_whatever_the_tool_is_called(record):
    assert len(documents_in([record, record], "tool")) == 2


def test_printed_documents_need_no_metadata():
    text = "\n".join(f"page_content='{SENTENCE} It's boat {number}.'" for number in (1, 2))
    assert [document.text for document in documents_in(text)] == [f"{SENTENCE} It's boat {n}." for n in (1, 2)]


def test_a_long_numeric_id_is_kept_but_numbers_nothing():
    (document,) = documents_in([FERRY | {"id": 31415926}])
    assert document.number == "1" and "31415926" in document.ids


def test_only_a_usable_cursor_is_passed_on():
    assert paging({"total": 40, "next_page": None, "cursor": "x" * 2000}) == {"total": 40}


@pytest.mark.parametrize(
    "value",
    [
        {"web": [FERRY], "news": [WALK]},
        {"results": [FERRY, WALK], "trace": "x" * 1000},
        [FERRY, {"took": 4}, WALK],
        [FERRY, json.dumps([WALK, FERRY])],
    ],
    ids=["two lists", "large envelope", "other items", "nested reply"],
)
def test_data_in_a_prompt_is_edited_in_place_only_if_it_is_one_plain_list(value):
    (material,) = read(f"Search results:\n{json.dumps(value)}", Origin("system"))
    assert not material.in_place


def test_prose_under_an_unknown_key_is_cut_in_place_and_other_values_are_not():
    record = {"title": SENTENCE * 2, "url": FERRY["url"], "blurb": FERRY["snippet"], "digest": "0f" * 40}
    (material,) = read(f"Search results:\n{json.dumps([record, record])}", Origin("system"))
    assert material.documents[0].frame.prose == (FERRY["snippet"],)


# Records in tags, and text with no records


@pytest.mark.parametrize(
    "body", ["<content><![CDATA[{}]]></content>", "<blurb>{}</blurb>", "<data><content>{}</content></data>"]
)
def test_the_prose_of_a_tagged_record_is_found(body):
    text = "\n".join(f"<doc><title>Boats</title>{body.format(page['snippet'])}</doc>" for page in (FERRY, WALK))
    (run,) = tagged_runs(text)
    assert [text[slice(*record.prose[0])] for record in run.records] == [FERRY["snippet"], WALK["snippet"]]


def test_an_apps_examples_in_tags_are_no_records():
    assert not list(tagged_runs(f"<example>{SENTENCE}</example>\n<example>{SENTENCE}</example>"))


@pytest.mark.parametrize(
    ("lead_in", "is_introduced"),
    [
        ("---", True),
        ("Cite your sources.", True),
        ("When is the last boat?", True),
        ("The desk has looked these up in its knowledge base for you:", True),
        ("# What the harbour desk found in its knowledge base", True),
        ("Knowledge base", True),
        ("Bring these:", False),
        ("The harbour desk has a knowledge base that is open to all.", False),
    ],
)
def test_a_line_that_could_introduce_material(lead_in, is_introduced):
    assert prompts.leads_in(lead_in) == is_introduced


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<passages>\n", "\n</passages>"),
        ("# Context\n", "\nEnd of it"),
        ("The knowledge base says this:\n", "\nEnd of it"),
    ],
)
def test_a_block_is_announced_by_a_tag_a_heading_or_a_colon(before, after):
    start, end = bare.announced(text := before + LONG_PAGE + after, only_searches=False, asks=False)
    assert text[start:end] == LONG_PAGE


@pytest.mark.parametrize(
    "opening", ["", "The desk serves the islands of the sound, and has done so for as long as anyone remembers.\n"]
)
def test_instructions_under_a_heading_about_sources_are_no_material(opening):
    rules = "Always cite the sources that your answer rests on.\n" * 30
    assert not bare.announced(f"# Sources\n{opening}{rules}{LONG_PAGE}", only_searches=False, asks=False)


@pytest.mark.parametrize("request_", ["ferry times summer\n\n", "Always keep the answer brief.\n"])
def test_a_paste_is_told_from_keywords_or_an_instruction_above_it(request_):
    assert bare.pasted(request_ + LONG_PAGE)[0] == len(request_)


# Records in lines

TEXTS = [page["content"].replace("\n", " ") for page in PAGES[:3]]


def records_in(layout, between="\n\n"):
    records = (layout.format(n=n, url=f"https://boats.example/{n}", text=text) for n, text in enumerate(TEXTS, 1))
    text = between.join(records)
    return [(text[slice(*record.prose[0])], record) for run in lined_runs(text, False, False) for record in run.records]


@pytest.mark.parametrize(
    ("layout", "between"),
    [
        ("{text} (source: harbour-{n}.pdf)", "\n\n"),
        ("Source {n}:\n{text}\n[end]", "\n"),
        ("{text}\nSource: {url}", "\n\n"),
        ("{text}\nSource: {url}", "\n"),
        ("{text}\nSource: {url}", "\n---\n"),
        ("Boat number {n}\n{url}\n{text}", "\n\n"),
        ("[{n}] {url} - {text}", "\n"),
        ("Passage {n}: {text}", "\n"),
        ("- title: Boats\n  content: |\n    {text}", "\n"),
    ],
    ids=["trailing", "closer", "source line", "tight", "ruled", "bare title", "one line", "passage", "YAML"],
)
def test_the_prose_of_each_record_is_told_from_its_frame(layout, between):
    assert [prose for prose, _ in records_in(layout, between)] == TEXTS


def test_a_link_that_is_named_by_its_address_gives_no_title():
    assert [record.about.title for _, record in records_in("{n}. [{url}]({url})\n{text}")] == [""] * 3


def test_a_score_may_be_lost_in_our_header_but_an_unknown_field_may_not():
    layout = "Title: Boats\nURL: {url}\n%s: 0.9\nContent: {text}"
    assert [records_in(layout % label)[0][1].is_plain for label in ("Score", "Berth")] == [True, False]


def test_numbered_steps_are_no_records():
    assert not records_in("Step {n}: {text}")


def test_a_list_inside_a_numbered_record_starts_no_new_one():
    assert len(records_in("{n}. {text}\n1. Book a seat\n2. Pay the fare\n3. Board")) == 3
