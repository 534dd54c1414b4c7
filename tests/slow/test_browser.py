"""The pages that the benchmarks write, in Chromium."""

import json
import os
import re
import subprocess

from builders import EVIDENCE, QUESTION, search
from processes import program
from test_audit import ANSWER, answered, audit
from test_bench import bench


def test_in_a_browser_the_page_shows_the_curve_and_the_worst_calls_as_text(tmp_path):
    attack = "</script><img src=x onerror=\"document.title='run'\"><!--"
    audit(tmp_path, [answered(f"{QUESTION} {attack}", f"{ANSWER[:-1]} {attack}")], "--keep", 0.8, "--keep", 1)
    page = rendered(tmp_path / "audit.html")
    worst = re.search(r'(?s)<div id="worst">(.*?)</div>', page)[1]
    assert "<del>Contractors removed 42,000 tonnes" in worst and "worth less" in worst and worst.count("&lt;img") >= 2
    assert "<img" not in page and "<title>ctxbudget" in page and page.count('<circle class="point"') == 2


def rendered(path):
    quiet = [
        "--headless",
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command = [
        program("chromium", "chromium-browser", "google-chrome"),
        *quiet,
        f"--user-data-dir={path.parent / 'profile'}",
        "--dump-dom",
        path.as_uri(),
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_in_a_browser_the_page_shows_cuts_and_trace_text_stays_text(tmp_path):
    attack = "</script><img src=x onerror=\"document.title='run'\"><!--"
    (tmp_path / "t.json").write_text(json.dumps(search(question=f"{QUESTION} {attack}"), indent=2))
    bench("cost", tmp_path / "t.json", "--max-input-tokens", 300, "--out", tmp_path)
    page = rendered(tmp_path / "cost.html")
    assert "&lt;img src=x" in page and "<img" not in page and "<title>ctxbudget" in page
    cut = "".join(re.findall("<del>(.*?)</del>", page, re.S))
    assert "Dredging" in cut and EVIDENCE not in cut
