"""A `@tool` decorator for the demo, whose tools exist only on a site that has loaded it.

Other apps import `tool` from `tools_app.kit` and do not need a provider.
"""

from collections.abc import Callable
from typing import Any

from agentplatform.demo.models import create_demo_object
from tools_app.definitions.providers import providers
from tools_app.definitions.registry import ToolSpec, build_tool_spec
from tools_app.models import Tool

PROVIDER = "example"

specs: dict[str, ToolSpec] = {}


def tool[F: Callable[..., Any]](*, read_only: bool = False) -> Callable[[F], F]:
    def register_tool(function: F) -> F:
        name = function.__name__
        specs[name] = build_tool_spec(function, name, read_only=read_only)
        return function

    return register_tool


def create_tools(module_name: str) -> list[Tool]:
    names = [name for name, spec in specs.items() if spec.function.__module__ == module_name]
    return [create_demo_object(Tool, name=name, provider=PROVIDER) for name in names]


def get_tool_specs(tool_ids: list[int]) -> dict[int, ToolSpec]:
    return {row.pk: specs[row.name] for row in Tool.objects.filter(pk__in=tool_ids, name__in=specs)}


providers[PROVIDER] = get_tool_specs
