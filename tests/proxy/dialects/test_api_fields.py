"""A field that is listed as honoured changes the request, and no value of it breaks a decoder."""

import pytest

from clawtree.proxy.chat import ApiError
from clawtree.proxy.dialects.openai.response_store import ResponseStore
from clawtree.proxy.dialects.routes import find_route
from clawtree.proxy.dialects.support.rules import Fields, Types
from tests.support.api_bodies import BEGUN, BODIES, mutations

# `store` acts on the response. The other fields only have to hold a value that asks for what happens anyway.
NOT_IN_THE_REQUEST = {"type", "store", "caller", "allowed_callers", "modalities", "responseModalities"}
NOT_IN_THE_REQUEST |= {"context_management", "edits", "resumption", "add_generation_prompt"}


def read(path, body):
    """The decoded request, or `None` if it is refused."""
    store = ResponseStore(1 << 20)
    store.keep([], {"id": "resp_1", "output": [BEGUN | {"id": "msg_1"}]})
    try:
        return find_route(path).read(body, "default", store)[0]
    except ApiError:
        return None


def honoured_fields(rule):
    if isinstance(rule, Types):
        for fields in rule.fields.values():
            yield from honoured_fields(fields)
    elif isinstance(rule, Fields):
        yield from ((rule, name) for name in rule.honoured)
        for nested in rule.nested.values():
            yield from honoured_fields(nested)


def with_a_field_changed(value, rule):
    """Copies of `value` in which one field is null or another text, each with that field's rule and name."""
    if isinstance(value, list):
        for index, entry in enumerate(value):
            for field, changed in with_a_field_changed(entry, rule):
                yield field, [*value[:index], changed, *value[index + 1 :]]
    elif isinstance(value, dict):
        if isinstance(rule, Types):
            rule = rule.fields[value.get(rule.tag, rule.default)]
        for name in value:
            yield (rule, name), value | {name: None}
            if name in ("media_type", "mimeType"):
                yield (rule, name), value | {name: "application/pdf"}
            if name in rule.nested:
                for field, changed in with_a_field_changed(value[name], rule.nested[name]):
                    yield field, value | {name: changed}


@pytest.mark.parametrize("path", BODIES)
def test_every_honoured_field_changes_the_request(path):
    support = find_route(path).dialect.SUPPORT
    base = BODIES[path][0]
    effective = set()
    for fields in BODIES[path]:
        request = read(path, base | fields)
        assert request, fields
        for field, changed in with_a_field_changed(fields, support):
            if read(path, base | changed) != request:
                effective.add(field)
    idle = {name for _, name in set(honoured_fields(support)) - effective}
    assert idle - NOT_IN_THE_REQUEST == set()


@pytest.mark.parametrize("path", BODIES)
def test_a_value_of_the_wrong_type_is_read_or_refused(path):
    base = BODIES[path][0]
    bodies = [base | changed for fields in BODIES[path] for changed in mutations(fields) if isinstance(changed, dict)]
    assert {read(path, body) is None for body in bodies} == {False, True}
