"""Tool schemas as OpenAI shows them to its models: TypeScript declarations."""

import json
from typing import Any

_TYPES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
_ENFORCED = ("required", "additionalProperties", "strict")
_MAX_DEPTH = 8  # a schema may refer to itself
_MAX_EXPANSIONS = 500


def as_typescript(functions: list[dict[str, Any]], titles: bool) -> str:
    declarations = []
    for function in functions:
        schema = function.get("parameters")
        schema = schema if isinstance(schema, dict) else {}
        about = _comment(schema) + (_comment(schema, "title") if titles else "")
        argument = f"_: {about}{_TypeWriter(schema, titles).type(schema, 0)}" if schema.get("properties") else ""
        declarations.append(f"{_comment(function)}type {function.get('name')} = ({argument}) => any;\n\n")
    return f"namespace functions {{\n\n{''.join(declarations)}}} // namespace functions"


def _comment(schema: Any, key: str = "description") -> str:
    text = schema.get(key) if isinstance(schema, dict) else None
    return f"// {text}\n" if text else ""


class _TypeWriter:
    def __init__(self, root: dict[str, Any], titles: bool) -> None:
        self._titles = titles
        definitions = root.get("$defs") or root.get("definitions")
        self._definitions = definitions if isinstance(definitions, dict) else {}
        self._expansions = 0

    def type(self, schema: Any, depth: int) -> str:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "any"
        if isinstance(schema.get("$ref"), str) and self._expansions < _MAX_EXPANSIONS:
            self._expansions += 1
            return self.type(self._definitions.get(schema["$ref"].rpartition("/")[2]), depth + 1)
        if isinstance(choices := schema.get("enum"), list):
            return " | ".join(json.dumps(choice, ensure_ascii=False, default=str) for choice in choices)
        if isinstance(choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"), list):
            return " | ".join(self.type(choice, depth + 1) for choice in choices)
        if isinstance(properties := schema.get("properties"), dict):
            required = schema["required"] if isinstance(schema.get("required"), list) else []
            fields = "".join(self._field(key, inner, key in required, depth) for key, inner in properties.items())
            return "{\n" + fields + "}"
        kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
        return " | ".join(
            f"{self.type(schema.get('items'), depth + 1)}[]" if kind == "array" else _TYPES.get(str(kind), "any")
            for kind in kinds
        )

    def _field(self, key: str, schema: Any, required: bool, depth: int) -> str:
        default = schema.get("default") if isinstance(schema, dict) else None
        remark = "" if default is None else f" // default: {default}"
        title = _comment(schema, "title") if self._titles else ""
        return f"{title}{_comment(schema)}{key}{'' if required else '?'}: {self.type(schema, depth + 1)},{remark}\n"


def without_constraints(schema: Any) -> Any:
    """What OpenAI shows of a response schema. It enforces the rest while it decodes."""
    if isinstance(schema, dict):
        return {key: without_constraints(value) for key, value in schema.items() if key not in _ENFORCED}
    return [without_constraints(item) for item in schema] if isinstance(schema, list) else schema
