"""Build a request from an operation, the model's arguments and the caller's attributes."""

import math
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _
from pydantic import BaseModel

from tools_app.access.caller import Caller
from tools_app.access.user_attributes import UserAttributes, get_user_attributes
from tools_app.exceptions import Denied, Invalid, ToolError
from tools_app.http.argument_types import ArgumentType, format_value, parse_value
from tools_app.http.models import (
    Argument,
    ArgumentSource,
    BodyEncoding,
    Operation,
    ParameterLocation,
)
from tools_app.http.url_validation import build_url

MAX_ARGUMENT_CHARACTERS = 100_000
MAX_PARAMETER_CHARACTERS = 4000  # For each value in the path, the query or a header.

ArgumentValues = dict[Argument, Any]


class Request(BaseModel, frozen=True):
    """An HTTP request without its credentials, so that it is safe to store."""

    method: str
    address: str
    query: dict[str, list[str]] = {}
    headers: dict[str, str] = {}
    json_body: dict[str, Any] | None = None
    form: dict[str, list[str]] | None = None


def build_input_schema(operation: Operation) -> dict[str, Any]:
    """Return the tool's JSON Schema. It lists only the arguments that the model supplies."""
    model_arguments = [
        argument
        for argument in operation.arguments.all()
        if argument.source == ArgumentSource.MODEL
    ]
    return {
        "type": "object",
        "properties": {
            argument.key: build_property_schema(argument) for argument in model_arguments
        },
        "required": [
            argument.key
            for argument in model_arguments
            if (argument.required or argument.place == ParameterLocation.PATH)
            and not argument.value
        ],
        "additionalProperties": False,
    }


def build_property_schema(argument: Argument) -> dict[str, Any]:
    # Ignore the schema from the OpenAPI file if an administrator has changed the type.
    shape = argument.shape if argument.shape.get("type") == argument.kind else {}
    schema: dict[str, Any] = shape | {"type": str(argument.kind)}
    if argument.kind == ArgumentType.OBJECT and not schema.get("properties"):
        schema["additionalProperties"] = True
    if options := argument.options:
        is_list = argument.kind == ArgumentType.LIST
        schema |= {"items": {"type": "string", "enum": options}} if is_list else {"enum": options}
    if argument.value:
        schema["default"] = parse_value(argument.value, argument.kind)
    hints = [argument.description]
    # State the bounds in the description. As JSON Schema keywords they would reject an out-of-range
    # value, which clamp_value() adjusts instead.
    if argument.minimum is not None:
        schema.pop("minimum", None)
        hints.append(f"At least {argument.minimum:.15g}.")
    if argument.maximum is not None:
        schema.pop("maximum", None)
        unit = " characters" if argument.kind == ArgumentType.TEXT else ""
        hints.append(f"At most {argument.maximum:.15g}{unit}.")
    return schema | ({"description": hint} if (hint := " ".join(hints).strip()) else {})


def coerce_value(value: Any, argument_type: str | None) -> Any:
    """Convert `value` to `argument_type` if possible: small models confuse 5 and "5"."""
    if argument_type == ArgumentType.TEXT and type(value) in (int, float):
        return str(value)
    if argument_type == ArgumentType.INTEGER and isinstance(value, float) and value.is_integer():
        return int(value)
    if argument_type and isinstance(value, str):
        with suppress(ValueError):
            return parse_value(value, argument_type)
    return value


def build_argument_values(
    operation: Operation, caller: Caller, provided: dict[str, Any]
) -> tuple[ArgumentValues, list[str]]:
    """Return the value of each argument, and a note for each value that was clamped."""
    if len(format_value(provided)) > MAX_ARGUMENT_CHARACTERS:
        raise Invalid(_("The arguments are over %d characters long.") % MAX_ARGUMENT_CHARACTERS)
    arguments = operation.arguments.all()
    uses_attributes = any(argument.source == ArgumentSource.ATTRIBUTE for argument in arguments)
    attributes = get_user_attributes(caller.user) if uses_attributes else {}
    values: ArgumentValues = {}
    notes = []
    for argument in arguments:
        if argument.source == ArgumentSource.ATTRIBUTE:
            values[argument] = get_attribute_value(argument, attributes)
        elif argument.source == ArgumentSource.MODEL and argument.key in provided:
            values[argument] = clamp_value(argument, provided[argument.key])
            if values[argument] != provided[argument.key]:
                note = _("%(name)s exceeded its limit and was clamped to %(value)s.")
                notes.append(
                    note % {"name": argument.key, "value": format_value(values[argument])[:60]}
                )
        elif argument.value:
            values[argument] = parse_value(argument.value, argument.kind)
        elif argument.source == ArgumentSource.FIXED:
            raise ToolError(
                _("This tool is not configured: an administrator must fill in %s.") % argument.name
            )
    return values, notes


def get_attribute_value(argument: Argument, attributes: UserAttributes) -> Any:
    values = [value for value in attributes.get(argument.value, ()) if value.strip()]
    if values and argument.kind == ArgumentType.LIST:
        return sorted(values)
    if len(values) == 1:
        with suppress(ValueError):
            return parse_value(values[0], argument.kind)
    raise Denied(
        _(
            "This tool needs the user to have one valid “%s” attribute. "
            "Do not call it again; tell the user to ask an administrator."
        )
        % argument.value
    )


def clamp_value(argument: Argument, value: Any) -> Any:
    minimum, maximum = argument.minimum, argument.maximum
    if argument.kind in (ArgumentType.TEXT, ArgumentType.LIST):
        return value if maximum is None else value[: int(maximum)]
    if argument.kind in (ArgumentType.INTEGER, ArgumentType.NUMBER):
        if minimum is not None and value < minimum:
            return math.ceil(minimum) if argument.kind == ArgumentType.INTEGER else minimum
        if maximum is not None and value > maximum:
            return math.floor(maximum) if argument.kind == ArgumentType.INTEGER else maximum
    return value


def build_request(operation: Operation, values: ArgumentValues) -> Request:
    by_location: dict[str, dict[str, Any]] = {location: {} for location in ParameterLocation.values}
    for argument, value in values.items():
        if (
            argument.place != ParameterLocation.BODY
            and len(format_value(value)) > MAX_PARAMETER_CHARACTERS
        ):
            raise Invalid(_("%s is too long. Shorten it and call again.") % argument.key)
        by_location[argument.place][argument.name] = value
    headers = build_comma_separated_params(by_location[ParameterLocation.HEADER])
    for name, text in headers.items():
        if not (text.isascii() and text.isprintable()):
            raise Invalid(_("%s must be one line of ASCII text.") % name)
    body = by_location[ParameterLocation.BODY]
    has_body = bool(body) or operation.method not in ("GET", "DELETE")
    return Request(
        method=operation.method,
        address=build_url(
            operation.connection.base_url,
            operation.path,
            build_comma_separated_params(by_location[ParameterLocation.PATH]),
        ),
        query=build_multi_value_params(by_location[ParameterLocation.QUERY]),
        headers={name: text.strip() for name, text in headers.items()},
        json_body=expand_dotted_keys(body)
        if has_body and operation.encoding == BodyEncoding.JSON
        else None,
        form=build_multi_value_params(body)
        if has_body and operation.encoding == BodyEncoding.FORM
        else None,
    )


def build_multi_value_params(values: dict[str, Any]) -> dict[str, list[str]]:
    return {
        name: [format_value(item) for item in (value if isinstance(value, list) else [value])]
        for name, value in values.items()
    }


def build_comma_separated_params(values: dict[str, Any]) -> dict[str, str]:
    return {name: ",".join(items) for name, items in build_multi_value_params(values).items()}


def expand_dotted_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Expand dotted keys into nested objects: {"owner.id": 7} becomes {"owner": {"id": 7}}."""
    body: dict[str, Any] = {}
    for name, value in values.items():
        *parents, leaf_key = name.split(".")
        container = body
        for parent in parents:
            container = container.setdefault(parent, {})
        container[leaf_key] = value
    return body
