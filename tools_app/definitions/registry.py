"""The `@tool` decorator, which builds a ToolSpec from a typed function and registers it."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_type_hints, overload

import docstring_parser
from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from agentplatform.core.error_messages import format_validation_error
from tools_app.access.caller import Caller
from tools_app.definitions.effects import Effect
from tools_app.definitions.json_schema import simplify_schema
from tools_app.exceptions import Invalid

Briefing = Callable[[Caller], str]

# The strictest tool name format among the model providers.
TOOL_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


@dataclass(frozen=True, kw_only=True)
class ToolSpec:
    name: str
    description: str
    function: Callable[..., Any]
    read_only: bool
    # The return type of `function`, if it prepares an effect.
    effect_type: type[Effect] | None = None
    briefing: Briefing | None = None
    time_limit: float = 5
    unaudited: tuple[str, ...] = ()
    # Calls other tools through the executor, possibly tools with effects.
    calls_other_tools: bool = False
    # The remaining fields only shorten a turn's prompt. A granted tool always runs if it is called.
    needs: str = ""  # It is described once this is in `PromptRequest.available_inputs`.
    superseded_by: str = ""  # It is not described if this other tool is.
    unlisted_parameters: tuple[str, ...] = ()

    @property
    def is_side_effect_free(self) -> bool:
        return self.read_only and not self.calls_other_tools

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema that is sent to the model."""
        raise NotImplementedError

    @cached_property
    def prompt_parameters(self) -> dict[str, Any]:
        properties = self.parameters["properties"].items()
        listed = {
            name: schema for name, schema in properties if name not in self.unlisted_parameters
        }
        return self.parameters | {"properties": listed}

    def bind_arguments(self, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        """Validate `arguments` and return the keyword arguments for `function`."""
        raise NotImplementedError

    def drop_optional_nulls(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Drop optional arguments that are None. Small models send null to omit them."""
        optional = self.parameters["properties"].keys() - self.parameters.get("required", ())
        return {k: v for k, v in arguments.items() if v is not None or k not in optional}

    def make_arguments_error(self, details: str) -> Invalid:
        return Invalid(
            _("Invalid arguments. %(problems)s. Fix them and call again. Parameters: %(names)s.")
            % {"problems": details, "names": ", ".join(self.parameters["properties"])}
        )


@dataclass(frozen=True, kw_only=True)
class FunctionSpec(ToolSpec):
    arguments: type[BaseModel]
    caller_parameter: str | None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return simplify_schema(self.arguments.model_json_schema())

    def bind_arguments(self, caller: Caller, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            validated = self.arguments.model_validate(self.drop_optional_nulls(arguments))
        except ValidationError as error:
            raise self.make_arguments_error(format_validation_error(error)) from None
        fields = self.arguments.model_fields
        kwargs = {str(field.alias): getattr(validated, key) for key, field in fields.items()}
        return kwargs | ({self.caller_parameter: caller} if self.caller_parameter else {})


registry: dict[str, ToolSpec] = {}


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *,
    name: str = ...,
    read_only: bool = ...,
    briefing: Briefing | None = ...,
    time_limit: float = ...,
    unaudited: tuple[str, ...] = ...,
    calls_other_tools: bool = ...,
    needs: str = ...,
    superseded_by: str = ...,
    unlisted_parameters: tuple[str, ...] = ...,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str = "", **options: Any) -> Any:
    """Register a function as a tool. Unless it is `read_only`, each call requires approval.

    `briefing` returns text for the system prompt, such as the names that the caller may use.
    `time_limit` is the initial timeout in seconds, which staff can change. `unaudited` lists the
    arguments that can contain company data, which are redacted in the audit log.
    """

    def register_function[F: Callable[..., Any]](function: F) -> F:
        spec = build_tool_spec(function, name or function.__name__, **options)
        if spec.name in registry:
            module_name = registry[spec.name].function.__module__
            raise ImproperlyConfigured(f"Tool {spec.name} is already registered in {module_name}.")
        registry[spec.name] = spec
        return function

    return register_function(function) if function else register_function


def build_tool_spec(
    function: Callable[..., Any], name: str, *, read_only: bool = False, **options: Any
) -> ToolSpec:
    if not TOOL_NAME_PATTERN.fullmatch(name):
        raise ImproperlyConfigured(
            f"Invalid tool name {name!r}: start with a letter or _, then use up to 63 ASCII "
            "letters, digits, _ or -."
        )
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    if not docstring.description:
        raise ImproperlyConfigured(f"Tool {name} needs a docstring to describe it to the model.")
    descriptions = {
        param.arg_name: " ".join((param.description or "").split()) for param in docstring.params
    }
    hints = get_type_hints(function, include_extras=True)

    fields: dict[str, Any] = {}
    caller_parameter = None
    for key, parameter in inspect.signature(function).parameters.items():
        accepts_keyword = parameter.kind in (
            parameter.POSITIONAL_OR_KEYWORD,
            parameter.KEYWORD_ONLY,
        )
        if key not in hints or not accepts_keyword:
            raise ImproperlyConfigured(f"{name}: {key} must be a named parameter with a type.")
        if hints[key] is Caller:
            caller_parameter = key
            continue
        # The alias allows parameter names that pydantic reserves, such as "schema".
        field_options: dict[str, Any] = (
            {"description": descriptions[key]} if descriptions.get(key) else {}
        )
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"argument_{key}"] = (
            Annotated[hints[key], Field(alias=key, **field_options)],
            default,
        )

    return_type = hints.get("return")
    returns_effect = inspect.isclass(return_type) and issubclass(return_type, Effect)
    if returns_effect and read_only:
        raise ImproperlyConfigured(f"{name} returns an effect, so it cannot be read-only.")
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return FunctionSpec(
        name=name,
        description=" ".join(docstring.description.split()),
        function=function,
        arguments=create_model(name, __config__=config, **fields),
        caller_parameter=caller_parameter,
        read_only=read_only,
        effect_type=return_type if returns_effect else None,
        **options,
    )


def get_first_sentence(text: str) -> str:
    return re.split(r"(?<=[.。])\s", text)[0]
