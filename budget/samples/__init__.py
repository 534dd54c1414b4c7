"""The bundled sample requests, in English and Chinese. Their places and figures are invented."""

import json
from importlib.resources import files
from typing import Any


def sample(language: str) -> dict[str, Any]:
    return dict(json.loads((files(__name__) / f"{language}.json").read_text(encoding="utf-8")))
