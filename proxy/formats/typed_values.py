"""Giving an argument that was written as bare text the type that its tool's JSON schema asks for."""

import ast
import json
from typing import Any

from clawtree.proxy.arguments import read_object, write_object

_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
"""Some templates write values as Python prints them, so their models do."""
_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def allowed_types(parameters: Any, key: str) -> set[str]:
    """Return the JSON types that a tool's schema allows for one argument.

    The set is empty if the schema does not say, or makes no sense.
    """
    declared = []
    others = []
    for schema in _alternatives([parameters], parameters):
        properties = schema.get("properties")
        if isinstance(properties, dict) and key in properties:
            declared.append(properties[key])
        others.append(schema.get("additionalProperties"))
    types = set()
    for schema in _alternatives(declared or others, parameters):
        types |= {name.lower() for name in _as_list(schema.get("type")) if isinstance(name, str)}
        values = [schema["const"]] if "const" in schema else _as_list(schema.get("enum", []))
        types |= {_TYPE_NAMES[type(value)] for value in values}
        if schema.get("nullable") is True:
            types.add("null")
    if "number" in types:
        types.add("integer")
    return types


def typed_value(text: str, types: set[str]) -> Any:
    """Return the value that `text` spells.

    One of the wrong type stays as it is, and the harness says what was wrong.

    For example, `False` is a boolean only where one is allowed, and `3.10` stays a string where a string is.
    """
    if types == {"string"}:
        return text
    word = _PYTHON_CONSTANTS.get(text.strip(), text)
    parsed = read_object(f'{{"value":{word}}}')
    if parsed is None and types & {"array", "object"} and word.startswith(("[", "{")):
        parsed = _python_literal(word)
    if parsed is None or len(parsed) > 1 or isinstance(parsed["value"], str):
        return text
    value = parsed["value"]
    if "string" not in types:
        return value
    respelled = isinstance(value, int | float) and write_object(value) != word  # A version such as 3.10.
    return value if _TYPE_NAMES[type(value)] in types and not respelled else text


def _python_literal(text: str) -> dict[str, Any] | None:
    """Return a list or a dict as Python prints it, under the key `value`. The text is parsed, and never run."""
    try:
        return read_object(json.dumps({"value": ast.literal_eval(text)}))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _alternatives(schemas: list[Any], root: Any) -> list[dict[str, Any]]:
    """Return the schemas, with all that they combine or refer to."""
    found: dict[int, dict[str, Any]] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting.append(_resolve(schema.get("$ref"), root))
            for keyword in ("anyOf", "any_of", "oneOf", "allOf"):
                waiting += _as_list(schema.get(keyword))
    return list(found.values())


def _resolve(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    for step in reference.split("/")[1:]:
        root = root.get(step) if isinstance(root, dict) else None
    return root


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
