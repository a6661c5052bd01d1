"""Gemini's spelling of field names, and its own dialect of schemas."""

import re
from functools import lru_cache
from typing import Any

from clawtree.proxy.dialects.fields import Json

_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")


def camel(fields: Json) -> Json:
    """Return the fields under camel-case names. The API takes either spelling, and Google's own clients mix them."""
    return {_camel_case(key) if "_" in key else key: value for key, value in fields.items()}


@lru_cache(maxsize=256)
def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def json_schema(schema: Any) -> Any:
    """Return the JSON schema that means the same as a Gemini `Schema`."""
    if not isinstance(schema, dict):
        return schema
    converted: Json = {}
    for key, value in camel(schema).items():
        if key == "type" and isinstance(value, str):
            if value != "TYPE_UNSPECIFIED":
                converted[key] = value.lower()
        elif key in ("properties", "defs") and isinstance(value, dict):
            converted["$defs" if key == "defs" else key] = {name: json_schema(each) for name, each in value.items()}
        elif key == "anyOf" and isinstance(value, list):
            converted[key] = [json_schema(each) for each in value]
        elif key in ("items", "additionalProperties"):
            converted[key] = json_schema(value)
        elif key == "ref" and isinstance(value, str):
            converted["$ref"] = value.replace("#/defs/", "#/$defs/", 1)
        elif key in _COUNTS and isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
            converted[key] = int(value)  # Protocol buffers write 64-bit integers as strings.
        else:
            converted[key] = value
    order = converted.pop("propertyOrdering", None)
    properties = converted.get("properties")
    if isinstance(order, list) and isinstance(properties, dict):
        first = {name: properties[name] for name in order if isinstance(name, str) and name in properties}
        converted["properties"] = first | properties
    if converted.pop("nullable", False):
        definitions = {"$defs": converted.pop("$defs")} if "$defs" in converted else {}
        return {"anyOf": [converted, {"type": "null"}], **definitions}
    return converted
