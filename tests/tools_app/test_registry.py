from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from django.core.exceptions import ImproperlyConfigured
from pydantic import BaseModel, Field

from tools_app.definitions.registry import build_tool_spec, registry
from tools_app.kit import Caller, Invalid, tool


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class OrderLine(BaseModel):
    product: str
    size: Size
    parts: list[OrderLine] = []


def create_order(
    caller: Caller,
    lines: list[OrderLine],
    schema: Literal["v1"],
    quantity: Annotated[int, Field(gt=0)] = 1,
    due: date | None = None,
    tags: list | None = None,
):
    """Place an order.

    It ships the next day.

    Args:
        lines: What to
            order.
    """


SPEC = build_tool_spec(create_order, "order", read_only=False, briefing=None, time_limit=5)


def test_model_schema_is_simplified_and_omits_caller():
    line_properties = {
        "product": {"type": "string"},
        "size": {"type": "string", "enum": ["small", "large"]},
        "parts": {
            "type": "array",
            "items": {"type": "object", "properties": {}, "additionalProperties": True},
        },
    }
    assert SPEC.description == "Place an order. It ships the next day."
    assert SPEC.parameters == {
        "type": "object",
        "required": ["lines", "schema"],
        "properties": {
            "lines": {
                "type": "array",
                "description": "What to order.",
                "items": {
                    "type": "object",
                    "required": ["product", "size"],
                    "properties": line_properties,
                },
            },
            "schema": {"type": "string", "enum": ["v1"]},
            "quantity": {"type": "integer", "default": 1},
            "due": {"type": "string", "format": "date"},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
    }


def test_arguments_are_converted_to_annotated_types():
    arguments = {"lines": [{"product": "7", "size": "large"}], "schema": "v1", "due": "2026-03-01"}
    assert SPEC.bind_arguments("who", arguments | {"quantity": None}) == {
        "caller": "who",
        "lines": [OrderLine(product="7", size=Size.LARGE)],
        "schema": "v1",
        "quantity": 1,
        "due": date(2026, 3, 1),
        "tags": None,
    }


@pytest.mark.parametrize(
    "invalid_arguments", [{"quantity": 0}, {"caller": "admin"}, {"schema": None}]
)
def test_arguments_are_validated_against_the_full_schema(invalid_arguments):
    with pytest.raises(Invalid, match=f"{next(iter(invalid_arguments))}: "):
        SPEC.bind_arguments("who", {"lines": [], "schema": "v1"} | invalid_arguments)


@pytest.mark.parametrize("name", ["crm.query", "查询", "2nd_report", "a" * 65, "calculate"])
def test_invalid_or_duplicate_tool_name_is_rejected(name):
    with pytest.raises(ImproperlyConfigured, match=name):
        tool(name=name)(create_order)


def test_annotations_and_docstring_are_required():
    def untyped_function(amount):
        """Do it."""

    with pytest.raises(ImproperlyConfigured, match="amount must be a named parameter with a type"):
        tool(untyped_function)
    with pytest.raises(ImproperlyConfigured, match="docstring"):
        tool(name="silent")(lambda: None)


def test_filter_operators_appear_in_only_one_tool_schema():
    def get_filter_properties(name):
        return registry[name].parameters["properties"]["filters"]["items"]["properties"]

    assert "between" in get_filter_properties("query_records")["op"]["enum"]
    assert get_filter_properties("aggregate_records") == {}
