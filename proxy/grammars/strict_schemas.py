"""The keywords of a JSON schema that a grammar cannot enforce, for which a strict schema or tool is refused.

llguidance is always told to pass over them, since its own refusal names no property, and also covers annotations such
as an unknown `format`.

Strict are the schemas and tools with `strict: true`, Anthropic's output formats, and Gemini's tools in the mode
`VALIDATED`. The formats `date-time`, `date`, `time`, `duration`, `email`, `hostname`, `ipv4`, `ipv6`, `uuid` and `uri`
are enforced in JSON. Any other is only an annotation.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from clawtree.proxy.chat import ApiError

Schema = dict[str, Any]

_NEVER_ENFORCED = (
    "uniqueItems",
    "contains",
    "unevaluatedItems",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedProperties",
    "not",
    "if",
    "$dynamicRef",
    "$recursiveRef",
)
_STRING_LIMITS = ("pattern", "minLength", "maxLength")
_NAMED_PARTS = ("properties", "patternProperties", "$defs", "definitions")
_PARTS = ("items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf")


def require_enforceable(schema: Schema, owner: str) -> None:
    """Raise `ApiError` for the first keyword that a reply could break. `owner` is what the message calls the schema."""
    for path, part in _parts(schema, ""):
        for keyword in _unenforced(part, schema):
            raise _refusal(keyword, path, owner)


def require_enforceable_between_tags(parameters: Schema, owner: str) -> None:
    """Refuse limits on a string parameter, which stands bare in a call that has its arguments between tags."""
    for name, written in member(resolved(parameters, parameters), "properties", dict).items():
        parameter = resolved(written, parameters)
        for option in [parameter, *member(parameter, "anyOf", list), *member(parameter, "oneOf", list)]:
            for keyword in _STRING_LIMITS:
                if resolved(option, parameters).get(keyword):
                    raise _refusal(keyword, name, f"{owner}, in this model's form of calls")


def without_unenforced_counts(schema: Schema) -> Schema:
    """Drop the counts of properties that llguidance would apply to the unlisted ones alone, barring sound replies."""
    copy = deepcopy(schema)
    for _, part in _parts(copy, ""):
        if _has_optional_properties(part):
            part.pop("minProperties", None)
            part.pop("maxProperties", None)
    return copy


def member(schema: Schema, key: str, kind: type) -> Any:
    """Return a keyword's value, or an empty one if it is missing or of another type."""
    value = schema.get(key)
    return value if isinstance(value, kind) else kind()


def resolved(schema: Any, root: Schema) -> Schema:
    """Follow a reference to one of the root's definitions."""
    if not isinstance(schema, dict):
        return {}
    match member(schema, "$ref", str).split("/"):
        case ["#", section, name] if isinstance(target := member(root, section, dict).get(name), dict):
            return target
    return schema


def _refusal(keyword: str, path: str, owner: str) -> ApiError:
    place = f"`{path[-200:]}`" if path else "the top level"
    return ApiError(
        "invalid", f"`{keyword}` at {place} cannot be enforced for {owner}; remove the keyword, or do without `strict`"
    )


def _parts(schema: Any, path: str) -> Iterator[tuple[str, Schema]]:
    """Yield a schema and all those within it, each with the names that lead to it, such as `Order.tags`."""
    if isinstance(schema, list):
        for each in schema:
            yield from _parts(each, path)
    elif isinstance(schema, dict):
        yield path, schema
        for keyword in _NAMED_PARTS:
            for name, part in member(schema, keyword, dict).items():
                yield from _parts(part, f"{path}.{name}" if path else name)
        for keyword in _PARTS:
            if keyword in schema:
                yield from _parts(schema[keyword], path)


def _unenforced(part: Schema, root: Schema) -> Iterator[str]:
    for keyword in _NEVER_ENFORCED:
        if keyword in part and not _asks_nothing(keyword, part[keyword]):
            yield keyword
    if _has_optional_properties(part):
        if part.get("minProperties"):
            yield "minProperties"
        if "maxProperties" in part:
            yield "maxProperties"
    options = [resolved(option, root) for option in member(part, "oneOf", list)]
    if len(options) > 1 and not _are_exclusive(options, root):
        yield "oneOf"


def _has_optional_properties(schema: Schema) -> bool:
    return not _required(schema).issuperset(member(schema, "properties", dict))


def _required(schema: Schema) -> set[str]:
    return {name for name in member(schema, "required", list) if isinstance(name, str)}


def _asks_nothing(keyword: str, value: Any) -> bool:
    """Return whether a keyword with this value allows everything, as the `propertyNames` of a zod record does."""
    return (keyword, value) in (("uniqueItems", False), ("propertyNames", {"type": "string"}))


def _are_exclusive(options: list[Schema], root: Schema) -> bool:
    """Tell whether no value meets two options, by their types, their constants or a discriminator.

    The grammar takes `oneOf` for `anyOf`, which is then the same.
    """
    types = [member(option, "type", str).replace("integer", "number") for option in options]
    if all(types) and len(set(types)) == len(types):
        return True
    if _have_own_constants(options):
        return True
    if set(types) != {"object"}:
        return False
    properties = [member(option, "properties", dict) for option in options]
    shared = set(properties[0]).intersection(*properties, *map(_required, options))
    return any(_have_own_constants([resolved(each[name], root) for each in properties]) for name in shared)


def _have_own_constants(options: list[Schema]) -> bool:
    constants = [[option["const"]] if "const" in option else member(option, "enum", list) for option in options]
    written = [repr(constant) for own in constants for constant in own]
    return all(constants) and len(set(written)) == len(written)
