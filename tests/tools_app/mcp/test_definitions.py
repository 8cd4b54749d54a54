import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tools_app.definitions.providers import SchemaSpec
from tools_app.mcp.definitions import ToolDefinition


def make_definition(schema, **fields):
    return ToolDefinition(json.dumps({"name": "find", "inputSchema": schema} | fields))


def make_exponential_schema(depth):
    def make_reference_pair(number):
        return {side: {"$ref": f"#/$defs/{number + 1}"} for side in "ab"}

    definitions = {
        str(n): {"type": "object", "properties": make_reference_pair(n)} for n in range(depth)
    }
    return {"type": "object", "$defs": definitions, "properties": make_reference_pair(0)}


@pytest.mark.parametrize(
    ("definition", "expected_error"),
    [
        (make_definition(make_exponential_schema(3)), ""),
        (make_definition({"type": "object", "properties": {"child": {"$ref": "#"}}}), ""),
        (
            make_definition(make_exponential_schema(30)),
            "its schema is too large or too deeply nested",
        ),
        (make_definition({"$ref": "other.json"}), "its schema refers to another document"),
        (make_definition({"properties": {"a": {"type": "thing"}}}), "its schema is invalid"),
        (make_definition({}, description="x" * 60_000), "its definition is too long"),
        (make_definition({}, name="a\0b"), "its name is invalid"),
    ],
)
def test_invalid_definition_is_reported_with_a_reason(definition, expected_error):
    assert definition.get_validation_error() == expected_error


def test_fingerprint_ignores_key_order():
    original, reordered = make_definition({"a": 1, "b": 2}), make_definition({"b": 2, "a": 1})
    assert (
        original.fingerprint
        == reordered.fingerprint
        != make_definition({"a": 1, "b": 3}).fingerprint
    )


KEYWORDS = st.sampled_from(["type", "properties", "items", "anyOf", "$ref", "$defs", "a"])
LEAVES = st.sampled_from([None, True, 1, "object", "array", "#", "#/$defs/a"])
NODES = st.recursive(
    LEAVES, lambda n: st.lists(n, max_size=2) | st.dictionaries(KEYWORDS, n), max_leaves=8
)


@given(st.dictionaries(KEYWORDS, NODES, max_size=3))
def test_any_schema_that_passes_validation_builds_a_spec(schema):
    if not make_definition(schema).get_validation_error():
        spec = SchemaSpec(name="a", description="", function=print, read_only=True, schema=schema)
        assert isinstance(spec.parameters["properties"], dict)
