"""Put prompts to the helper within its time, concurrency and token allowance. Each is asked once."""

import json
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from ctxbudget.compressors.cache import Cache, Lock, fingerprint

from ..counting.meter import Meter
from ..counting.prices import Tariff, Usage
from ..settings import HelperSettings

Shape = TypeVar("Shape", bound=BaseModel)  # of an answer

_SPARE_OUTPUT_TOKENS = 60
# An answer that we reject is cached as the reason, so that it is not paid for again. Errors are not cached, since they
# may be temporary.
_answers: Cache[tuple[BaseModel | str, object]] = Cache(megabytes=16)


@dataclass(frozen=True)
class Prompt(Generic[Shape]):
    name: str
    version: int
    instructions: str
    answer: type[Shape]


@dataclass(frozen=True)
class Ask(Generic[Shape]):
    prompt: Prompt[Shape]
    data: dict[str, Any]  # sent as JSON, so that no text in it can pass for our own words
    output_tokens: int
    fault: Callable[[Shape], str]  # why an answer cannot be used, if it cannot

    @property
    def text(self) -> str:
        return json.dumps(self.data, ensure_ascii=False).encode(errors="ignore").decode()


@lru_cache(16)
def _client(base_url: str, api_key: str, process: int) -> Any:
    from openai import OpenAI

    return OpenAI(base_url=base_url, api_key=api_key, max_retries=0)


@dataclass
class Asker:
    """The helper's work for one request."""

    settings: HelperSettings
    usage: Usage = field(default_factory=Usage)
    warnings: list[str] = field(default_factory=list)
    replaying: bool = False  # an earlier call is being planned again, so only cached answers are used
    _allowed: int = 0
    _is_down: bool = False
    _lock: Lock = field(default_factory=Lock)

    def usd(self, main: Tariff) -> float:
        server = self.settings.base_url or getattr(self.settings.client, "base_url", "")
        return main.usd_of_other(self.settings.model, str(server), self.usage) if self.usage.tokens else 0.0

    def ask(self, asks: Sequence[Ask[Shape]], timeout_s: float | None = None) -> list[Shape | None]:
        timeout_s = min(self.settings.timeout_s, timeout_s or self.settings.timeout_s)
        known = [entry[0] if (entry := _answers.find(self._key(ask))) else None for ask in asks]
        pool = ThreadPoolExecutor(self.settings.concurrency, "ctxbudget-helper")
        futures = {
            i: pool.submit(self._call, ask, timeout_s)
            for i, ask in enumerate(asks)
            if known[i] is None and self._allow(ask)
        }
        wait(futures.values(), timeout_s)
        pool.shutdown(wait=False, cancel_futures=True)
        for i, future in futures.items():
            late = not future.done() or future.cancelled()
            error = None if late else future.exception()
            self._is_down |= late or bool(error)
            known[i] = "it was late" if late else f"it raised {type(error).__name__}" if error else future.result()
        answers: list[Shape | None] = []
        for ask, answer in zip(asks, known, strict=True):
            answers.append(answer if isinstance(answer, ask.prompt.answer) else None)
            reason = answer or ("it failed earlier" if self._is_down else "its token allowance is spent")
            warning = f"the helper was not used for {ask.prompt.name}, so the rule ran: {reason}"
            if answers[-1] is None and not self.replaying and warning not in self.warnings:
                self.warnings.append(warning)
        return answers

    def _key(self, ask: Ask[Shape]) -> tuple[object, ...]:
        server = self.settings.base_url or id(self.settings.client)
        prompt = ask.prompt
        return server, self.settings.model, prompt.name, prompt.version, ask.output_tokens, fingerprint(ask.text)

    def _input_tokens(self, ask: Ask[Shape]) -> int:
        return Meter(self.settings.model).text(ask.prompt.instructions + ask.text) + 10

    def _allow(self, ask: Ask[Shape]) -> bool:
        tokens = self._input_tokens(ask) + ask.output_tokens + _SPARE_OUTPUT_TOKENS
        if self.replaying or self._is_down or self._allowed + tokens > self.settings.max_tokens:
            return False
        self._allowed += tokens
        return True

    def _call(self, ask: Ask[Shape], timeout_s: float) -> Shape | str:
        estimate = self._input_tokens(ask)
        self._charge(Usage(estimate))  # charged before the call, since a late call is billed all the same
        try:
            completion = self._complete(ask, timeout_s)
        except Exception as error:
            # A call that the server refuses is not billed, so take the charge back.
            self._charge(Usage(-estimate * hasattr(error, "status_code")))
            raise
        if usage := getattr(completion, "usage", None):
            cached = getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", 0) or 0
            self._charge(Usage(usage.prompt_tokens - estimate, usage.completion_tokens, cached))
        choice = completion.choices[0]
        text = re.sub(r"(?s)^\s*(?:<think>.*?</think>)?\s*(?:```\w*)?|```\s*$", "", choice.message.content or "")
        try:
            answer = ask.prompt.answer.model_validate_json(text)
            result: Shape | str = ask.fault(answer) or answer
        except ValidationError:
            is_cut_off = choice.finish_reason == "length"
            result = "its answer was too long" if is_cut_off else "its answer did not match the schema"
        # The key holds `id(client)`. Storing the client keeps it alive, so that no other client can get the same id.
        _answers.put(self._key(ask), (result, self.settings.client), len(text))
        return result

    def _complete(self, ask: Ask[Shape], timeout_s: float) -> Any:
        settings = self.settings
        key = os.environ.get(settings.api_key_env or "") or "none"
        client = settings.client or _client(settings.base_url, key, os.getpid())
        schema = {**ask.prompt.answer.model_json_schema(), "additionalProperties": False}
        request = {
            "model": settings.model,
            "messages": [{"role": "system", "content": ask.prompt.instructions}, {"role": "user", "content": ask.text}],
            "timeout": timeout_s,
        }
        limit = ask.output_tokens + _SPARE_OUTPUT_TOKENS
        # These models refuse `max_tokens`, and their thinking counts against the limit.
        if re.match(r"gpt-[5-9]|o\d", settings.model):
            request |= {"max_completion_tokens": limit + 1000, "reasoning_effort": "low"}
        else:
            request |= {"max_tokens": limit, "temperature": 0}
        shape = {"type": "json_schema", "json_schema": {"name": ask.prompt.name, "schema": schema, "strict": True}}
        try:
            return client.chat.completions.create(**request, response_format=shape)
        except Exception as error:
            if getattr(error, "status_code", None) not in (400, 422):
                raise
            # The server may not support `response_format`, and the instructions ask for the same JSON.
            return client.chat.completions.create(**request)

    def _charge(self, usage: Usage) -> None:
        with self._lock:
            self.usage += usage
