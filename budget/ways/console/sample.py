"""Sample traffic. Each call has its real life, with a script in the place of the model. All places are invented."""

import json
import random
import time
from contextlib import suppress
from functools import partial

from ctxbudget import journal
from ctxbudget.calls import Answer, Call, Gate, Hear, Steps, life
from ctxbudget.clients.driving import result_of
from ctxbudget.errors import SpendLimitReached
from ctxbudget.fitting import count
from ctxbudget.samples import sample
from ctxbudget.settings import Budget
from ctxbudget.wire import Json, Route, wire_named

_DAYS, _CALLS = 29, 300
_SETTINGS: dict[str, Json] = {
    "support": {"keep": 0.9, "max_input_tokens": 700, "usd_per_month": 0.6},
    "research": {"per_user": {"tokens_per_day": 20_000}},
    "free": {
        "max_input_tokens": 450,
        "auto_expand": False,
        "tokens_per_day": 5000,
    },  # too tight, and so it loses answers
}
# A question, what the script must see to answer it, what it would ask `expand` about, and its answer.
_QUESTIONS = {
    "en": [
        ("When does the last ferry back leave?", "18:45", "the last boat", "In summer it leaves at 18:45."),
        ("May I bring my dog?", "on a lead", "dogs", "Yes, but on a lead during lambing."),
        ("Does a toddler need a ticket?", "under five", "children's fares", "No, children under five travel free."),
        (
            "When does the last ferry leave, and what if I miss it?",
            "nine rooms",
            "a bed for the night",
            "18:45. Try the inn.",
        ),
        ("How should I pay for things?", "cash machine", "cards and cash", "By card, as there is no cash machine."),
    ],
    "zh": [
        ("青川大桥是哪天通车的？", "2016年9月28日", "通车日期", "2016年9月28日。"),
        ("起雾的时候还能过桥吗？", "限速", "大雾天气", "能过，但会限速。"),
        ("到了那边怎么去市区最省钱？", "两元", "公交票价", "坐公交，票价一律两元。"),
    ],
}
_UNANSWERED = {"en": "I cannot tell from the search results.", "zh": "搜索结果里没有提到。"}


def fill(base: Budget) -> dict[str, Budget]:
    """Returns the deployments."""
    budgets = {name: base.replace(deployment=name, log={"text_days": 30}, **one) for name, one in _SETTINGS.items()}
    dice, now = random.Random(0), time.time()
    for began in sorted(now - _DAYS * 86_400 * dice.random() ** 1.2 for _ in range(_CALLS)):
        language, name = dice.choice(["en", "en", "zh"]), dice.choice([*budgets, "support"])
        request = sample(language)
        question, needed, about, answer = dice.choice(_QUESTIONS[language])
        request["messages"][-3]["content"] = question
        request["messages"][-2]["tool_calls"][0]["function"]["arguments"] = json.dumps(
            {"query": question}, ensure_ascii=False
        )
        request |= {"model": "gpt-4o-mini" if name == "free" else dice.choice(["gpt-4o", "gpt-5"])}
        request |= {"user": f"user-{int(dice.paretovariate(0.8)) % 40}", "max_tokens": 100}
        call = Call(Gate(clock=partial(float, began)), request, Route(wire_named("chat")), budgets[name], "")
        with suppress(SpendLimitReached):
            result_of(life(call, partial(_answer, language, needed, about, answer)))
        journal.flush()
    return budgets


def _answer(language: str, needed: str, about: str, answer: str, request: Json, hear: Hear) -> Steps[Answer]:
    yield from ()
    has_it = needed in json.dumps(request, ensure_ascii=False)
    message: Json = {"role": "assistant", "content": answer if has_it else _UNANSWERED[language]}
    if request.get("tools") and not has_it:
        asking = {"name": "expand", "arguments": json.dumps({"about": about}, ensure_ascii=False)}
        message = {"content": None, "tool_calls": [{"id": "1", "function": asking}]}
    reply = {"choices": [{"message": message}], "usage": {"prompt_tokens": count(request), "completion_tokens": 20}}
    return Answer(hear(reply) or reply)
