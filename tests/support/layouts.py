"""Ways for an app to lay out what it retrieved. They were made up for these tests, and the reader names none of them.

A frame writes the records. A setting puts them into a request, between the app's own words.
"""

import json
import random
from dataclasses import dataclass
from xml.sax.saxutils import escape, quoteattr

from builders import assistant, tool_round, user

BEFORE = "Use the sources below, and cite each by its mark."
AFTER = "Keep it under two hundred words."


def code(n):
    return f"k{n * 2654435761 % 0xFFFFF:05x}"


@dataclass(frozen=True)
class Frame:
    record: str  # a template, or a function of the same fields
    mark: str  # what the model cites the record by
    between: str = "\n\n"
    around: str = "{}"
    follows: bool = False  # whether the mark comes after the text

    def fields(self, n, page):
        text = page["content"]
        return {
            "n": n,
            "z": n - 1,
            "code": code(n),
            "title": page["title"],
            "url": page["url"],
            "text": text,
            "line": " ".join(text.split()),
        }

    def write(self, pages):
        write = self.record if callable(self.record) else self.record.format
        return self.around.replace(
            "{}", self.between.join(write(**self.fields(n, page)) for n, page in enumerate(pages, 1))
        )

    def marks(self, pages):
        return [self.mark.format(**self.fields(n, page)) for n, page in enumerate(pages, 1)]


def as_json(indent=None, **keys):
    return lambda **fields: json.dumps(
        {key: fields[name] for key, name in keys.items()}, ensure_ascii=False, indent=indent
    )


FRAMES = {
    "numbered context": Frame("[CONTEXT {z}]:\n{text}\n[END CONTEXT {z}]", "[CONTEXT {z}]"),
    "double brackets": Frame("[[citation:{n}]] {text}", "[[citation:{n}]]"),
    "bracketed numbers": Frame("[{n}] {title}\n{text}", "[{n}] "),
    "one line each": Frame("[{n}] {title} ({url}): {line}", "{url}", "\n"),
    "opaque brackets": Frame("[{code}]\n{text}", "[{code}]"),
    "shouted": Frame("DOCUMENT {n}:\nOrigin: web\n```\n{text}\n```", "DOCUMENT {n}:"),
    "indexed": Frame("Document[{n}]: {text}", "Document[{n}]", "\n"),
    "banners": Frame(
        "--- SOURCE {n}: {title} ---\nURL: {url}\n\nSUMMARY:\n{text}", "SOURCE {n}:", "\n\n" + "-" * 40 + "\n\n"
    ),
    "ruled fields": Frame("Source: {title}\n===\nURL: {url}\n===\nMost relevant content: {text}\n===", "{url}", "\n"),
    "unknown label": Frame("Exhibit {n} ({title})\n{text}", "Exhibit {n} "),
    "headings": Frame("### Result {n}\n**Title:** {title}\n**Link:** {url}\n\n{text}", "### Result {n}\n"),
    "title above link": Frame("{title}\n{url}\n{text}", "{url}"),
    "numbered titles": Frame("{n}. {title}\n   {url}\n   {text}", "{url}"),
    "text first": Frame("Content: {text}\nSource: {url}", "{url}", follows=True),
    "source below": Frame("{text}\nSource: {url}", "{url}", follows=True),
    "source at the end": Frame("{line} (source: {url})", "{url}", follows=True),
    "yaml": Frame(
        lambda n, title, text, **_: f"- id: {n}\n  title: {title}\n  content: |\n    " + text.replace("\n", "\n    "),
        "- id: {n}\n",
        "\n",
    ),
    "table": Frame("| {n} | {title} | {url} | {line} |", "{url}", "\n", "| # | Title | URL | Text |\n|-|-|-|-|\n{}"),
    "chinese": Frame("【资料{n}】\n标题：{title}\n内容：{text}", "【资料{n}】"),
    "chinese numbers": Frame("来源{n}：{title}\n链接：{url}\n{text}", "来源{n}：", "\n-----\n"),
    "angle banners": Frame("<<<PASSAGE {code}>>>\n{text}\n<<<END>>>", "PASSAGE {code}", "\n"),
    "daggers": Frame("【{z}†{title}†{url}】\n{text}", "【{z}†"),
    "label and id": Frame("Document: {z}\ntitle: {title}\ntext: {text}", "Document: {z}\n"),
    "file names": Frame("guide-{n}.pdf#page={n}: {line}", "guide-{n}.pdf", "\n"),
    "address and colon": Frame("{url}: {line}", "{url}"),
    "link last": Frame(
        "Title: {title}\nDescription: {text}\nURL: {url}\nRelevance Score: 0.{n}", "{url}", follows=True
    ),
    "title in brackets": Frame("Doc {n}(Title: {title}) {text}", "Doc {n}(", "\n", "<information>{}</information>"),
    "dated links": Frame("{n}. [{title}]({url})\nDate published: May 4, 2024\nSource: Example\n\n{text}", "{url}"),
    "underscored ids": Frame("[ref_{n}] {title}：{line}", "[ref_{n}]", "\n"),
    "bare keys": Frame("src-{code}: {text}\nFrom {title}", "src-{code}"),
    "bold html": Frame("<br><b>Content from {url}: </b> {text} \n<br>", "{url}", ""),
    "quoted": Frame(lambda n, title, text, **_: f"**[{n}] {title}**\n> " + text.replace("\n", "\n> "), "[{n}] "),
    "bullets": Frame("- **{title}** ({url})\n  {line}", "{url}", "\n"),
    "headings with links": Frame("## {title}\nSource: {url}\n\n{text}", "{url}", "\n\n---\n\n"),
    "chinese ordinals": Frame("第{n}条搜索结果：\n{title}\n{text}", "第{n}条"),
    "chinese citations": Frame("出处 [{n}] [{title}]({url}) \n\n{text}", "{url}"),
    "pipes": Frame("id={code} | title={title} | url={url} | text={line}", "{code}", "\n"),
    "begin and end": Frame("BEGIN SOURCE {n} ({url})\n{text}\nEND SOURCE {n}", "BEGIN SOURCE {n} "),
    "special tokens": Frame("<|source_start|><|id|>{code} {text}<|source_end|>", "{code}", "\n"),
    "hash numbers": Frame("#{n} {title} <{url}>\n{text}", "{url}"),
    "footnotes": Frame("[^{n}]: {title} - {url}\n{text}", "{url}"),
    "metadata dict": Frame("Source: {{'source': '{url}', 'page': {n}}}\nContent: {text}", "{url}"),
    "json lines": Frame(as_json(doc_id="code", passage="text"), "{code}", "\n"),
    "labelled json": Frame(lambda **f: f"Result {f['n']}: " + as_json(url="url", content="text")(**f), "{url}", "\n"),
    "nested tags": Frame(
        '<document index="{n}">\n<source>{url}</source>\n<document_content>\n{text}\n</document_content>\n</document>',
        'index="{n}"',
        "\n",
        "<documents>\n{}\n</documents>",
    ),
    "escaped tags": Frame(
        lambda code, title, text, **_: f"<hit ref='{code}' name={quoteattr(title)}>{escape(text)}</hit>", "{code}", ""
    ),
    "labels in tags": Frame("<chunk>\nID: {code}\nTitle: {title}\n{text}\n</chunk>", "{code}", "\n"),
    "json list": Frame(as_json(1, ref="code", name="title", link="url", body="text"), "{code}", ",\n", "[\n{}\n]"),
    "json id last": Frame(as_json(content="text", id="code"), "{code}", ", ", "[{}]", follows=True),
    "json between rules": Frame(as_json(2, id="code", sourceName="title", content="text"), "{code}", "\n------\n"),
    "json by key": Frame(
        lambda **f: f'"{f["url"]}": ' + as_json(title="title", text="text")(**f), "{url}", ", ", "{{}}"
    ),
    "python objects": Frame("Passage(url={url!r}, title={title!r}, text={text!r})", "{url}", ", ", "[{}]"),
}


def generated(seed):
    """A frame that is put together at random from the parts that apps use."""
    pick = random.Random(seed).choice
    word = pick(["Source", "Document", "Result", "Passage", "REF", "Web page", "chunk", "来源", "文档", "搜索结果"])
    numbering = pick(["{n}", "{n}", "{z}", "{code}"])
    if pick([True, False, False, False]):
        tag = pick(["doc", "source", "item", "search_result", "passage", "网页"])
        mark = pick(["id", "index", "ref"]) + "=" + pick(['"{}"', "'{}'"]).format(numbering)
        head, foot = f"<{tag} {mark}>", f"\n</{tag}>"
    else:
        shapes = ["[{} {}]", "{} {}:", "## {} {}.", "**{} {}**", "=== {} {} ===", "{} [{}]", "({} {})", "【{} {}】"]
        mark = head = pick([*shapes, "{} #{}:", "--- {} {} ---", "<{} {}>", "[{}: {}]"]).format(word, numbering)
        foot = pick(["", "", "", "\n[end]", "\n---"])
    names = pick([("Title", "URL", "Content"), ("name", "link", "snippet"), ("标题", "网址", "正文")])
    label = pick(["{}: ", "- {}: ", "**{}**: ", "{}：", "  {}: "]).format
    title, url = f"\n{label(names[0])}{{title}}", f"\n{label(names[1])}{{url}}"
    fields = pick(["", title, title + url, url + title, " {title}", " {title}\n{url}", " [{title}]({url})"])
    body = pick(["\n{text}", "\n\n{text}", f"\n{label(names[2])}{{text}}", '\n"""\n{text}\n"""'])
    return Frame(head + fields + body + foot, mark, pick(["\n", "\n\n", "\n\n\n", "\n\n*****\n\n"]))


# Headers for an app that ran several queries, and lists the results of each in turn.
GROUPS = [
    "A search for 'boats {n}' found some results:\n\n## Web Results\n",
    "### Query {n}: island boats\n\n",
    "Search results for: island boats\n",
    "=== Search {n} ===\n",
    "【第{n}次搜索结果】\n",
]


def grouped(frame, header, pages, size=4):
    """The numbers start again in each group if links tell the records apart, and otherwise count on."""
    write, period = frame.record if callable(frame.record) else frame.record.format, len(pages)
    period = size if frame.mark == "{url}" else period
    records = [write(**frame.fields(place % period + 1, page)) for place, page in enumerate(pages)]
    groups = [frame.between.join(records[start : start + size]) for start in range(0, len(records), size)]
    return "\n\n".join(header.format(n=n) + frame.around.replace("{}", group) for n, group in enumerate(groups, 1))


def system(text):
    return {"role": "system", "content": text}


SETTINGS = {
    "system": lambda q, body: [system(f"{BEFORE}\n\n{body}\n{AFTER}"), user(q)],
    "system, in tags": lambda q, body: [system(f"{BEFORE}\n<context>\n{body}\n</context>\n{AFTER}"), user(q)],
    "question last": lambda q, body: [user(f"{BEFORE}\n{AFTER}\n\nSources:\n{body}\n\n{q}")],
    "question labelled": lambda q, body: [user(f"{BEFORE}\n\n{body}\n\n{AFTER}\n\nQuestion: {q}\nAnswer:")],
    "question first": lambda q, body: [system(AFTER), user(f"{q}\n\n{BEFORE}\n\n{body}")],
    "own message": lambda q, body: [system(AFTER), user(f"{BEFORE}\n\n{body}"), user(q)],
    "observation": lambda q, body: [
        system(f"{BEFORE} {AFTER}"),
        user(q),
        assistant("Action: search"),
        user(f"Observation:\n{body}"),
    ],
    "own observation": lambda q, body: [
        system(f"{BEFORE} {AFTER}"),
        user(q),
        assistant(f"Action: search\nObservation:\n{body}"),
    ],
    "tool": lambda q, body: [system(f"{BEFORE} {AFTER}"), user(q), *tool_round(body, arguments={"query": q})],
}


def request(frame, setting, question, pages):
    return {"model": "gpt-4o", "messages": SETTINGS[setting](question, frame.write(pages))}
