"""What a fit costs in time and memory, as ratios within one run."""

import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median

import tiktoken
from rich.progress import track

from ctxbudget.compressors import cache
from ctxbudget.counting.tokenizers import Tokenizer, tiktoken_has
from ctxbudget.samples import sample

from ..cases import Case, Request, content
from .hostile import TEXTS
from .methods import METHODS, Fit

_WARM_UP = 20  # other cases, at most: a server has seen the common words before

_COLD_START = """
import json, sys, time
request = json.load(sys.stdin)
start = time.perf_counter()
import ctxbudget
imported = time.perf_counter()
ctxbudget.fit(request)
fitted = time.perf_counter()
try:
    peak = int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) / 1024
except OSError:
    peak = float("nan")
print(json.dumps([imported - start, fitted - imported, peak]))
"""


_COLD_LOOP = """
import json, sys, time
import ctxbudget
warm_up, request = json.load(sys.stdin)
ctxbudget.fit(warm_up)
start = time.process_time()
ctxbudget.fit(request, ctxbudget.Budget(max_input_tokens=8000))
print(time.process_time() - start)
"""


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def counter() -> tuple[str, Callable[[str], object]]:
    """The yardstick. It is tiktoken wherever its vocabulary is on disk, although `fit` counts with the bundled one."""
    if tiktoken_has("o200k_base"):
        return "tiktoken", tiktoken.get_encoding("o200k_base").encode_ordinary
    return "the bundled tokenizer", Tokenizer("o200k_base").encode


def unseen(name: str, fit: Fit, cases: Sequence[Case], most: int) -> tuple[float, float]:
    """The median seconds for a case that no cache has seen, and its ratio to counting the same text."""
    cache.forget()
    encode = counter()[1]
    warm_up = min(1 if METHODS[name].slow else _WARM_UP, len(cases) // 3)
    fits, counts = [], []
    for case in track(cases[: warm_up + most], METHODS[name].label, transient=True):
        counts.append(_seconds(encode, "\n".join(map(content, case.request["messages"]))))
        fits.append(_seconds(fit, case.request, case.budget))
    return median(fits[warm_up:]), median(fits[warm_up:]) / median(counts[warm_up:])


def cold_start(case: Case) -> list[float]:
    """Seconds to import, seconds for the first fit, and peak megabytes, each the median of three new processes."""
    command, request = [sys.executable, "-c", _COLD_START], json.dumps(case.request)
    runs = [
        json.loads(subprocess.run(command, input=request, capture_output=True, text=True, check=True).stdout)
        for _ in range(3)
    ]
    return [median(column) for column in zip(*runs, strict=True)]


def long_chat(fit: Fit, cases: Sequence[Case], turns: int, ceiling: int = 8000) -> float:
    """The median seconds for one more turn of a chat of searches that is `turns` long, with earlier turns cached."""
    messages, seconds = cases[0].request["messages"][:1], []
    for turn in range(turns):
        case = cases[turn % len(cases)]
        messages = messages + [m for m in case.request["messages"] if m["role"] != "system"]
        if turn >= turns - 11:
            seconds.append(_seconds(fit, {**case.request, "messages": messages}, ceiling))
        messages.append({"role": "assistant", "content": f"It is {case.evidence[0][0]}."})
    return median(seconds[1:])


def long_loop(outputs: Sequence[str], tool: str) -> float:
    """The CPU time of a loop of all these outputs in a new process, as a multiple of that for a tenth of them."""

    def seconds(rounds: int) -> float:
        messages: list[Request] = [{"role": "user", "content": "Go through all of these, and report what stands out."}]
        for i, output in enumerate(outputs[:rounds]):
            call = {"id": f"call_{i}", "type": "function", "function": {"name": tool, "arguments": "{}"}}
            messages += [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": output},
            ]
        command = [sys.executable, "-c", _COLD_LOOP]
        given = json.dumps([sample("en"), {"model": "gpt-4o", "messages": messages}])
        runs = (subprocess.run(command, input=given, capture_output=True, text=True, check=True) for _ in range(3))
        return median(float(run.stdout) for run in runs)

    return seconds(len(outputs)) / seconds(len(outputs) // 10)


def growth(fit: Fit, cases: Sequence[Case]) -> tuple[float, float]:
    """Time and peak memory for one request with the results of ten cases, as multiples of the mean for one."""
    ten = cases[:10]
    together = {
        **ten[0].request,
        "messages": [m for i, c in enumerate(ten) for m in c.request["messages"][-2 * bool(i) :]],
    }

    def cost(request: Request, traced: bool) -> float:
        cache.forget()
        if not traced:
            return _seconds(fit, request, ten[0].budget * 2)
        tracemalloc.start()
        fit(request, ten[0].budget * 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    time_, memory = (
        cost(together, traced) / fmean(cost(case.request, traced) for case in ten) for traced in (False, True)
    )
    return time_, memory


def slowest_hostile(fit: Fit, size: int) -> tuple[float, str]:
    request = sample("en")
    *before, result = request["messages"]
    return max(
        (_seconds(fit, {**request, "messages": [*before, {**result, "content": text(size)}]}, 2000), kind)
        for kind, text in TEXTS.items()
    )


def stress(fit: Fit, cases: Sequence[Case]) -> Iterator[str]:
    searches = [
        case
        for case in cases
        if [m["role"] for m in case.request["messages"]] == ["system", "user", "assistant", "tool"]
    ]
    for turns in (20, 200) if searches else ():
        yield f"one more turn of a {turns}-turn chat: {1000 * long_chat(fit, searches[-turns:], turns):.0f} ms"
    if len(searches) >= 10:
        yield "ten times the results take {:.1f} times the time and {:.1f} times the memory".format(
            *growth(fit, searches)
        )
    orders = [json.dumps({"order": i, "items": [{"sku": i * 31 + j, "qty": j} for j in range(25)]}) for i in range(300)]
    yield f"300 rounds of exact output take {long_loop(orders, 'get_order'):.1f} times the CPU of 30"
    if len(replies := [content(case.request["messages"][-1]) for case in searches[:300]]) == 300:
        yield f"300 searches take {long_loop(replies, 'web_search'):.1f} times the CPU of 30"
    yield "the slowest hostile megabyte takes {:.1f} s: {}".format(*slowest_hostile(fit, 1_000_000))
