"""The example agent."""

import json
import re
import subprocess
import sys

from builders import EVIDENCE, PAGES, QUESTION
from conftest import ROOT
from loopback import completion


def example(*arguments):
    return subprocess.run(
        [sys.executable, ROOT / "examples" / "agent.py", *arguments], capture_output=True, encoding="utf-8", check=True
    ).stdout


def test_the_example_agent_offline():
    first, thanks, _, follow_up = example().split("\n> ")[1:]
    before, after = map(int, re.search(r"tokens: (\d+) -> (\d+)", first).groups())
    assert "2012年3月" in first and "1998年11月" in first and 3500 < before < 4100 and after < 600
    assert "skipped" in thanks and "38 metres" in follow_up
    assert len((ROOT / "examples" / "agent.py").read_text(encoding="utf-8").splitlines()) < 100


def test_the_example_agent_with_servers(server):
    server.reply = lambda path, body: (
        200,
        {"results": PAGES} if path.startswith("/search?") else completion({"content": "At 18:45 [1]."}),
    )
    assert f"At 18:45 [[1]]({PAGES[2]['url']})." in example("--llm", server.url, "--searxng", server.root, QUESTION)
    assert EVIDENCE in json.dumps(server.bodies[-1])
