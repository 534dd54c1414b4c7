"""The console, and the pages that the benchmarks write, in Chromium."""

import json
import os
import re
import subprocess

from builders import EVIDENCE, QUESTION, search
from playwright.sync_api import expect, sync_playwright
from processes import free_port, program, running
from test_audit import ANSWER, answered, audit
from test_bench import bench

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    *["--no-sandbox"] * (os.geteuid() == 0),
    "--disable-gpu",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def test_from_the_demo_a_user_finds_why_an_answer_was_bad_and_switches_its_deployment_off():
    browser, port, key, complaints = program(*BROWSERS), free_port(), "the-admin-key-of-the-tests", []
    demo = [program("ctxbudget"), "console", "--demo", "--port", port]
    with running(demo, port, env=os.environ | {"CTXBUDGET_ADMIN_KEY": key}), sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=browser, args=QUIET).new_page()
        page.set_viewport_size({"width": 1280, "height": 720})

        def click(selector):
            page.click(selector)
            page.wait_for_load_state()
            assert page.evaluate("document.documentElement.scrollWidth") <= 1280

        page.goto(f"http://127.0.0.1:{port}/")
        page.fill("[name=key]", key)
        click("button.main")
        page.on("console", lambda message: complaints.append(message.text))
        expect(page.locator("#saved")).to_contain_text("of an uncut bill")
        expect(page.locator("#limits meter")).to_have_count(3)
        with page.expect_download() as download:
            page.click("text=CSV by day")
        assert download.value.path().read_text(encoding="utf-8-sig").startswith("day,deployment,model,")
        click("header >> text=Calls")
        page.fill("[name=q]", "miss cannot tell")
        click("button.main")
        click("#calls a >> nth=0")
        expect(page.locator("#original del", has_text="nine rooms")).to_have_count(1)
        expect(page.locator("#sent")).not_to_contain_text("nine rooms")
        click("text=Try another")
        page.fill("[name=ceiling]", "")
        page.fill("[name=keep]", "0.99")
        click("button.main")
        expect(page.locator("#sent")).to_contain_text("nine rooms")
        click("text=Back to the call")
        click("text=Switch off")
        expect(page.locator(".notice")).to_contain_text("is switched off")
        click("text=中文")
        click("header >> text=总览")
        expect(page.locator("#deployments")).to_contain_text("开启压缩")
    assert complaints == []


def test_in_a_browser_the_page_shows_the_curve_and_the_worst_calls_as_text(tmp_path):
    attack = "</script><img src=x onerror=\"document.title='run'\"><!--"
    audit(tmp_path, [answered(f"{QUESTION} {attack}", f"{ANSWER[:-1]} {attack}")], "--keep", 0.8, "--keep", 1)
    page = rendered(tmp_path / "audit.html")
    worst = re.search(r'(?s)<div id="worst">(.*?)</div>', page)[1]
    assert "<del>Contractors removed 42,000 tonnes" in worst and "worth less" in worst and worst.count("&lt;img") >= 2
    assert "<img" not in page and "<title>ctxbudget" in page and page.count('<circle class="point"') == 2


def rendered(path):
    command = [
        program(*BROWSERS),
        "--headless",
        *QUIET,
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
