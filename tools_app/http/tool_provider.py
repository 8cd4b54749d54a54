"""The tool provider that exposes each HTTP operation as a tool."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tools_app.access.caller import Caller
from tools_app.definitions.providers import SchemaSpec, providers
from tools_app.http.models import PROVIDER, Operation
from tools_app.http.read_operations import run_read_operation
from tools_app.http.request_builder import build_input_schema, coerce_value
from tools_app.http.write_operations import HttpWriteEffect, prepare_write


@dataclass(frozen=True, kw_only=True)
class HttpToolSpec(SchemaSpec):
    def bind_arguments(self, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        types = {name: schema["type"] for name, schema in self.schema["properties"].items()}
        return super().bind_arguments(
            caller, {k: coerce_value(v, types.get(k)) for k, v in arguments.items()}
        )


def build_specs(tool_ids: list[int]) -> dict[int, HttpToolSpec]:
    queryset = Operation.objects.filter(tool__in=tool_ids).select_related("connection")
    operations = queryset.defer("connection__drafts").prefetch_related("arguments")
    return {operation.tool_id: build_spec(operation) for operation in operations}


def build_spec(operation: Operation) -> HttpToolSpec:
    return HttpToolSpec(
        name=operation.name,
        description=operation.description,
        schema=build_input_schema(operation),
        function=partial(run_read_operation if operation.read_only else prepare_write, operation),
        read_only=operation.read_only,
        effect_type=None if operation.read_only else HttpWriteEffect,
    )


providers[PROVIDER] = build_specs
