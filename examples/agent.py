"""A multi-turn search agent: plan, search, fit, and answer with citations.

    python examples/agent.py                          # offline: a small corpus, and the excerpts as the answer
    python examples/agent.py --llm http://localhost:8080/v1 --model NAME --searxng http://localhost:8888 "A question?"

The LLM's key, if it needs one, comes from OPENAI_API_KEY.
"""

import argparse
import json
import os
import urllib.parse
import urllib.request
from pathlib import Path

from openai import OpenAI

import ctxbudget
from ctxbudget.search import Searcher, cite

SYSTEM = "Answer from the search results, in the user's language, and cite them as [n]."
QUESTIONS = [
    "字节跳动和腾讯哪个成立时间早？",
    "谢谢！",
    "When was the lighthouse at Gannet Head first lit?",
    "How tall is it?",
]


def offline_search(query):
    corpus = json.loads((Path(__file__).parent / "corpus.json").read_text(encoding="utf-8"))
    words = [word for word in query.lower().strip("?？").split() if len(word) > 3 or not word.isascii()]
    return [page for page in corpus if any(word in page["title"].lower() for word in words)]


def searxng(url):
    def search(query):
        parameters = urllib.parse.urlencode({"q": query, "format": "json"})
        with urllib.request.urlopen(f"{url.rstrip('/')}/search?{parameters}", timeout=5) as response:
            return response.read()

    return search


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--llm", help="an OpenAI-compatible base URL")
    parser.add_argument("--model", default="gpt-4o-mini")
    parser.add_argument("--searxng", help="the URL of a SearXNG instance with JSON output")
    arguments = parser.parse_args()

    budget = ctxbudget.Budget(max_input_tokens=590)
    searcher = Searcher(searxng(arguments.searxng) if arguments.searxng else offline_search, budget)
    llm = arguments.llm and OpenAI(base_url=arguments.llm, api_key=os.environ.get("OPENAI_API_KEY", "none"))
    messages, results, retrieved = [{"role": "system", "content": SYSTEM}], [], 0

    for question in arguments.questions:
        found = searcher.search(question, messages, conversation="this one")
        results.append(found)
        print(f"\n> {question}\n{found.status} ({found.plan.reason}); queries: {list(found.plan.queries)}")
        messages.append({"role": "user", "content": f"{found.text}\n\n{question}" if found.plan.queries else question})

        # With a model that calls tools, give it Searcher.tool() and put found.text in the tool message instead.
        fitted = ctxbudget.fit({"model": arguments.model, "messages": messages}, budget)
        if llm:
            answer = llm.chat.completions.create(**fitted.request).choices[0].message.content or ""
        else:
            sent = fitted.request["messages"][-1]["content"]
            answer = sent.partition("<results")[2].partition("\n")[2].partition("</results>")[0] or "(no search)"
        messages.append({"role": "assistant", "content": answer if llm else "See the results."})

        cited = cite(answer, *results)
        print(cited.text + (f"\nThese marks point nowhere: {cited.unknown}" if cited.unknown else ""))
        retrieved += found.tokens_before - found.tokens_after
        before, after = fitted.report.tokens_before + retrieved, fitted.report.tokens_after
        print(f"tokens: {before} -> {after}, {before - after} saved")


if __name__ == "__main__":
    main()
