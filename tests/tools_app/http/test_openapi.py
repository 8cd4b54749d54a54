import json
import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from tools_app.http.openapi import parse_operation_drafts

CRM_OPENAPI_FILE = Path(__file__).with_name("crm.yaml")


def test_yaml_and_json_files_produce_the_same_drafts():
    list_draft, create_draft, detail_draft, logo_draft, orders_draft = drafts = (
        parse_operation_drafts(CRM_OPENAPI_FILE.read_bytes())
    )
    assert drafts == parse_operation_drafts(
        json.dumps(yaml.safe_load(CRM_OPENAPI_FILE.read_text()), default=str).encode()
    )
    assert [list_draft[key] for key in ("name", "rows_at", "total_at", "paging")] == [
        *("list_customers", "items", "total", "number")
    ]
    assert list_draft["fields"].split() == ["id", "name", "address.city"]
    assert list_draft["arguments"][1]["choices"] == "gold, silver"
    assert list_draft["arguments"][2]["value"] == "0"
    assert [(argument["name"], argument["required"]) for argument in create_draft["arguments"]] == [
        *(("name", True), ("password", False), ("address.city", False), ("branches", False))
    ]
    assert (detail_draft["name"], detail_draft["rows_at"]) == ("get_customers_id", "")
    assert "neither JSON" in logo_draft["problem"] and "another file" in orders_draft["problem"]


def test_imported_write_operation_validates_nested_arguments(create_operation, api_server, clerk):
    draft = parse_operation_drafts(CRM_OPENAPI_FILE.read_bytes())[1]
    create_operation(*draft.pop("arguments"), **draft)
    api_server.routes["POST /api/customers"] = {}
    assert (
        clerk.call_tool("create_customer", name="A", branches=[{"nom": "B"}])["status"] == "invalid"
    )
    clerk.approve_call(
        clerk.call_tool("create_customer", name="A", address_city="C", branches=[{"name": "B"}])
    )
    assert api_server.requests[0].json == {
        "name": "A",
        "address": {"city": "C"},
        "branches": [{"name": "B"}],
    }


def test_swagger_2_file_is_parsed():
    body = {"in": "body", "name": "it", "schema": {"$ref": "#/definitions/Pet"}}
    pet = {"properties": {"id": {"type": "integer"}, "名字": {"type": "string"}}}
    item = {"put": {"parameters": [{"in": "path", "name": "id", "type": "integer"}, body]}}
    document = {"swagger": "2.0", "paths": {"/pets/{id}": item}, "definitions": {"Pet": pet}}
    [draft] = parse_operation_drafts(json.dumps(document).encode())
    assert [
        (argument["place"], argument["kind"], argument.get("alias"))
        for argument in draft["arguments"]
    ] == [
        *(("path", "integer", None), ("body", "integer", "body_id"), ("body", "string", "field_3"))
    ]


def test_comma_separated_array_parameter_becomes_a_string():
    ids = {"in": "query", "name": "ids", "schema": {"type": "array"}}
    item = {"get": {"parameters": [ids, ids | {"name": "tags", "explode": False}]}}
    [draft] = parse_operation_drafts(json.dumps({"paths": {"/": item}}).encode())
    assert [argument["kind"] for argument in draft["arguments"]] == ["array", "string"]


BILLION_LAUGHS_YAML = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(12)
)
RECURSIVE_SCHEMA = {"allOf": [{"$ref": "#/loop"}] * 9}
INVALID_FILES = {
    "large": b" " * (5 * 2**20 + 1),
    "deep JSON": b'{"a":' * 100_000,
    "deep YAML": b"[" * 100_000,
    "aliases": BILLION_LAUGHS_YAML.encode(),
    "references": json.dumps(
        {"loop": RECURSIVE_SCHEMA, "paths": {"/": {"get": {"parameters": [RECURSIVE_SCHEMA]}}}}
    ).encode(),
    "Python object": b"paths: !!python/name:os.getcwd",
    "binary": b"\xff\xfe\x00",
    "not OpenAPI": b"hello",
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_is_rejected_quickly(name):
    started_at = time.process_time()
    with pytest.raises(ValidationError):
        parse_operation_drafts(INVALID_FILES[name])
    assert time.process_time() - started_at < 3


def iter_container_keys(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_container_keys(node[key])


CRM_JSON = json.dumps(yaml.safe_load(CRM_OPENAPI_FILE.read_text()), default=str)
INVALID_VALUES = [
    None,
    True,
    -1,
    1e400,
    "",
    "\0",
    [],
    [[]],
    ["x"],
    {},
    {"$ref": "#/paths"},
    {"a": {}},
]


@settings(max_examples=500)
@given(st.integers(0, 10**4), st.sampled_from(INVALID_VALUES))
def test_corrupted_file_gives_storable_drafts_or_validation_error(index, invalid_value):
    document = json.loads(CRM_JSON)
    targets = list(iter_container_keys(document))
    node, key = targets[index % len(targets)]
    node[key] = invalid_value
    with suppress(ValidationError):
        assert "\\u0000" not in json.dumps(
            parse_operation_drafts(json.dumps(document).encode()), allow_nan=False
        )
