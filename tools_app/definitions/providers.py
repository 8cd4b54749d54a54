"""Tools that are defined in the admin instead of in code.

A provider has its own models, creates a `Tool` row for each of its tools with `Tool.provider` set
to its name, and builds their specs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any
from uuid import UUID, uuid4

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _
lazy from jsonschema.validators import validator_for
lazy from referencing import Registry

from agentplatform.core.error_messages import MAX_ERRORS_LISTED
from tools_app.access.caller import Caller
from tools_app.definitions.json_schema import simplify_schema
from tools_app.definitions.registry import TOOL_NAME_PATTERN, ToolSpec, registry
from tools_app.models import Tool

# Keyed by `Tool.provider`. Each function maps tool ids to specs, omitting tools whose provider
# record was deleted.
providers: dict[str, Callable[[list[int]], Mapping[int, ToolSpec]]] = {}

# Keyed by `Tool.provider`, for providers whose disabled tools are enabled on a review page.
review_url_getters: dict[str, Callable[[Tool], str]] = {}

_spec_cache: dict[int, tuple[UUID, ToolSpec | None]] = {}  # Maps a tool id to (revision, spec).


@dataclass(frozen=True, kw_only=True)
class SchemaSpec(ToolSpec):
    """A spec defined by a JSON Schema. `function` takes `caller` and `arguments`."""

    schema: dict[str, Any]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return simplify_schema(self.schema | {"type": "object"})

    @cached_property
    def validator(self) -> Any:
        # Pass an empty Registry, or jsonschema would fetch any URL that a $ref contains.
        return validator_for(self.schema)(self.schema, registry=Registry())

    def bind_arguments(self, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        provided = self.drop_optional_nulls(arguments)
        errors = islice(self.validator.iter_errors(provided), MAX_ERRORS_LISTED)
        messages = [
            f"{error.json_path[2:]}: {error.message[:150]}".lstrip(": ") for error in errors
        ]
        if messages:
            raise self.make_arguments_error("; ".join(messages))
        return {"caller": caller, "arguments": provided}


def load_specs(tools: Iterable[Tool]) -> list[tuple[Tool, ToolSpec]]:
    """Return (tool, spec) pairs for the tools that are still defined.

    Each provider is called at most once, for all of its tools whose revision changed.
    """
    specs: dict[Tool, ToolSpec | None] = {}
    stale_tools = defaultdict(list)
    for tool in tools:
        revision, spec = _spec_cache.get(tool.pk, (None, None))
        specs[tool] = spec if tool.provider else registry.get(tool.name)
        if tool.provider and revision != tool.revision:
            stale_tools[tool.provider].append(tool)
    for provider, provider_tools in stale_tools.items():
        rebuilt_specs = (
            providers[provider]([tool.pk for tool in provider_tools])
            if provider in providers
            else {}
        )
        for tool in provider_tools:
            specs[tool] = rebuilt_specs.get(tool.pk)
            _spec_cache[tool.pk] = tool.revision, specs[tool]
    return [(tool, spec) for tool, spec in specs.items() if spec]


def get_spec(tool: Tool) -> ToolSpec | None:
    return next((spec for _tool, spec in load_specs([tool])), None)


def get_spec_by_name(name: str) -> ToolSpec | None:
    return registry.get(name) or get_specs_by_name({name}).get(name)


def get_specs_by_name(names: set[str]) -> dict[str, ToolSpec]:
    unregistered_names = names - registry.keys()
    provider_specs = (
        load_specs(Tool.objects.filter(name__in=unregistered_names)) if unregistered_names else []
    )
    registered_specs = {name: registry[name] for name in names & registry.keys()}
    return registered_specs | {tool.name: spec for tool, spec in provider_specs}


def get_defined_tools() -> QuerySet[Tool]:
    return Tool.objects.filter(Q(name__in=registry) | Q(provider__in=providers))


def invalidate_specs(tools: QuerySet[Tool]) -> None:
    """Invalidate the cached specs of `tools`. Call this when any data behind a spec changes."""
    tools.update(revision=uuid4())


def validate_new_name(name: str) -> None:
    if not TOOL_NAME_PATTERN.fullmatch(name):
        raise ValidationError(
            _("Start with a letter or _, then use up to 63 ASCII letters, digits, _ or -.")
        )
    if name in registry or Tool.objects.filter(name=name).exists():
        raise ValidationError(_("A tool with this name already exists."))
