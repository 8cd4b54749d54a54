"""Build operation drafts from an OpenAPI 3 or Swagger 2 file."""

import json  # pydantic_core raises on the lone surrogates that an uploaded document can contain.
import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from audit_app.recording import SECRET_NAME_PATTERN
from tools_app.http.argument_types import ArgumentType, format_value
from tools_app.http.models import ArgumentSource, BodyEncoding, PaginationStyle, ParameterLocation
from tools_app.http.openapi_parser import OpenApiDocument
from tools_app.http.operation_drafts import Draft
from tools_app.http.response_extraction import PLAIN_PATH
from tools_app.json_values import sanitize_text, to_json_value

MAX_OPERATIONS = 2000
MAX_PROPERTIES = 100
MAX_ARGUMENTS = 40
MAX_FIELDS = 30
MAX_CHOICES = 50
MAX_DEPTH = 3
METHODS = ("get", "post", "put", "patch", "delete")
FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
PARAMETER_LOCATIONS = {
    "query": ParameterLocation.QUERY,
    "path": ParameterLocation.PATH,
    "header": ParameterLocation.HEADER,
    "formData": ParameterLocation.BODY,
}

# Conventional field and parameter names, as normalize_name() returns them.
LIST_NAMES = {"data", "items", "results", "result", "records", "rows", "list", "value", "content"}
TOTAL_NAMES = {"total", "totalcount", "totalelements", "totalitems", "totalresults"}
CURSOR_NAMES = {"nextcursor", "nextpagetoken", "nexttoken"}
LINK_NAMES = {"next", "nextlink", "nexturl", "nextpageurl", "odatanextlink"}
PAGING_PARAMETER_NAMES = {
    PaginationStyle.CURSOR: {"cursor", "pagetoken", "nexttoken", "after"},
    PaginationStyle.NUMBER: {"page", "pageno", "pagenum", "pagenumber", "pageindex"},
    PaginationStyle.OFFSET: {"offset", "skip"},
}

Schema = dict[str, Any]


class UnsupportedOperationError(Exception):
    pass


def parse_operation_drafts(content: bytes) -> list[Draft]:
    """Return a draft for each operation, or raise `ValidationError` if the file is invalid.

    The draft of an unsupported operation has the reason under "problem".
    """
    document = OpenApiDocument(content)
    operations = [
        (method, path, path_item)
        for path, path_item in document.root["paths"].items()
        if isinstance(path_item, dict)
        for method in METHODS
        if method in path_item
    ]
    if not 0 < len(operations) <= MAX_OPERATIONS:
        raise ValidationError(_("The file must have from 1 to %d operations.") % MAX_OPERATIONS)
    drafts = []
    for method, path, path_item in operations:
        draft: Draft = {"method": method.upper(), "path": sanitize_text(str(path)[:301])}
        try:
            draft |= to_json_value(
                build_operation_draft(document, method, draft["path"], path_item)
            )
        except UnsupportedOperationError as error:
            draft["problem"] = str(error)
        except AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError:
            draft["problem"] = _("Its definition is invalid, or refers to another file.")
        drafts.append(draft)
    return drafts


def build_operation_draft(
    document: OpenApiDocument, method: str, path: str, path_item: Schema
) -> Draft:
    operation = path_item[method]
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", truncate_text(operation.get("operationId"), 100))
    words = re.findall(r"[A-Za-z0-9]+", name) or re.findall(r"[A-Za-z0-9]+", f"{method} {path}")
    summary = truncate_text(operation.get("summary") or operation.get("description"), 300)
    draft: Draft = {
        "name": re.sub(r"^(?=\d)", "_", "_".join(words).lower())[:64],
        "description": summary or f"{method.upper()} {path}",
    }
    declared_parameters = map(
        document.resolve_node, [*path_item.get("parameters", []), *operation.get("parameters", [])]
    )
    parameters = {
        (parameter["in"], parameter["name"]): parameter for parameter in declared_parameters
    }.values()
    arguments = [
        build_argument_draft(
            document,
            parameter["name"],
            PARAMETER_LOCATIONS[parameter["in"]],
            parameter.get("schema", parameter),
            parameter,
        )
        for parameter in parameters
        if parameter["in"] in PARAMETER_LOCATIONS
        and (parameter["in"] != "header" or parameter.get("required"))
    ]
    encoding, body = get_request_body(document, operation, list(parameters))
    arguments += islice(iter_body_arguments(document, body), MAX_PROPERTIES)
    arguments = [
        parameter
        for parameter in arguments
        if parameter["required"] or is_supported_argument(parameter)
    ]
    arguments.sort(key=lambda parameter: not parameter["required"])
    if sum(parameter["required"] for parameter in arguments) > MAX_ARGUMENTS:
        raise UnsupportedOperationError(_("It needs more than %d arguments.") % MAX_ARGUMENTS)
    draft |= {"encoding": encoding, "arguments": assign_aliases(arguments[:MAX_ARGUMENTS])}

    responses = operation.get("responses", {})
    success_response = document.resolve_node(
        next((v for k, v in responses.items() if str(k)[0] == "2"), None)
    )
    response_schema = document.resolve_node(
        success_response.get("schema") or find_json_schema(success_response.get("content", {}))
    )
    response_fields = dict(islice(iter_response_fields(document, response_schema), MAX_PROPERTIES))
    rows_at = infer_list_path(response_schema, response_fields) if method == "get" else ""
    record_schema = (
        document.resolve_node(response_fields.get(rows_at, response_schema).get("items"))
        if rows_at
        else response_schema
    )
    fields = [
        name
        for name, schema in islice(iter_response_fields(document, record_schema), MAX_FIELDS)
        if not SECRET_NAME_PATTERN.search(name) and not contains_objects(document, schema)
    ]
    draft |= {"rows_at": rows_at, "fields": "\n".join(fields) or ("*" if method == "get" else "")}
    return draft | (infer_pagination(draft["arguments"], response_fields) if rows_at else {})


def truncate_text(text: Any, max_length: int) -> str:
    return " ".join(text[: 2 * max_length].split())[:max_length] if isinstance(text, str) else ""


def normalize_name(path: str) -> str:
    return re.sub(r"[^a-z]", "", path.rpartition(".")[2].lower())


def find_json_schema(content: Schema) -> Any:
    schemas = (
        media.get("schema")
        for media_type, media in content.items()
        if re.search("json|^[*]", media_type)
    )
    return next(schemas, None)


def get_schema_type(schema: Schema) -> str:
    declared = schema.get(
        "type", ArgumentType.OBJECT if "properties" in schema else ArgumentType.TEXT
    )
    type_names = declared if isinstance(declared, list) else [declared]
    return next(
        (str(name) for name in type_names if name in ArgumentType.values), ArgumentType.TEXT.value
    )


def iter_properties(document: OpenApiDocument, schema: Schema) -> Iterator[tuple[str, Schema]]:
    for name, property_schema in islice(schema.get("properties", {}).items(), MAX_PROPERTIES):
        yield str(name)[:101], document.resolve_node(property_schema)


def get_request_body(
    document: OpenApiDocument, operation: Schema, parameters: list[Schema]
) -> tuple[str, Schema]:
    if any(parameter.get("type") == "file" for parameter in parameters):
        raise UnsupportedOperationError(_("Its body is neither JSON nor form fields."))
    body = document.resolve_node(operation.get("requestBody"))
    content = body.get("content", {})
    swagger_schema = next(
        (parameter["schema"] for parameter in parameters if parameter["in"] == "body"), None
    )
    if schema := document.resolve_node(swagger_schema or find_json_schema(content)):
        if "properties" not in schema:
            raise UnsupportedOperationError(_("Its body is not an object with named fields."))
        return BodyEncoding.JSON, schema
    if FORM_MEDIA_TYPE in content or any(parameter["in"] == "formData" for parameter in parameters):
        return BodyEncoding.FORM, document.resolve_node(
            content.get(FORM_MEDIA_TYPE, {}).get("schema")
        )
    if content and not any("json" in media_type for media_type in content):
        raise UnsupportedOperationError(_("Its body is neither JSON nor form fields."))
    return BodyEncoding.JSON, {}


def iter_body_arguments(
    document: OpenApiDocument, schema: Schema, prefix: str = "", required: bool = True
) -> Iterator[Draft]:
    """Yield an argument draft for each writable property of a request body.

    Nested objects are flattened, so that a field such as owner.id can be fixed or bound to an
    attribute.
    """
    for name, child in iter_properties(document, schema):
        is_required = required and name in schema.get("required", [])
        if child.get("readOnly"):
            continue
        if child.get("properties") and prefix.count(".") < MAX_DEPTH - 1:
            yield from iter_body_arguments(document, child, f"{prefix}{name}.", is_required)
        else:
            yield build_argument_draft(
                document, prefix + name, ParameterLocation.BODY, child, {"required": is_required}
            )


def build_argument_draft(
    document: OpenApiDocument, name: str, location: str, schema: Any, parameter: Schema
) -> Draft:
    schema = document.resolve_node(schema)
    shape = sanitize_schema(document, schema)
    hint = truncate_text(parameter.get("description") or schema.get("description"), 150)
    # A list argument is sent as a repeated parameter, so a comma-separated one becomes text. That
    # is explode: false in OpenAPI 3, and any collectionFormat but "multi" in Swagger 2.
    is_comma_separated = parameter.get("explode") is False or (
        "type" in parameter and "multi" not in parameter.values()
    )
    if shape["type"] == ArgumentType.LIST and is_comma_separated:
        shape, hint = (
            {"type": ArgumentType.TEXT.value},
            f"{hint} Separate several with commas.".strip(),
        )
    choices = [format_value(choice) for choice in shape.get("enum", [])]
    # Move simple enum values to Argument.choices, where an administrator can edit them.
    is_editable = all(re.fullmatch(r"[\w.:-]{1,38}", choice) for choice in choices)
    if is_editable:
        shape.pop("enum", None)
    return {
        "name": name[:101],
        "place": location,
        "kind": shape["type"],
        "required": location == ParameterLocation.PATH or parameter.get("required") is True,
        "description": hint,
        "choices": ", ".join(choices) if is_editable else "",
        "shape": shape,
    }


def sanitize_schema(document: OpenApiDocument, schema: Schema, depth: int = 0) -> Schema:
    """Return `schema` with only keywords that are safe to validate with: no pattern or $ref."""
    shape: Schema = {"type": get_schema_type(schema)}
    for key in ("minimum", "maximum", "maxLength", "default"):
        if type(schema.get(key)) in (int, float) and abs(schema[key]) < 2**53:
            shape[key] = schema[key]
    if schema.get("format") in ("date", "date-time", "email", "uuid"):
        shape["format"] = schema["format"]
    choices = [choice for choice in schema.get("enum", [])[: MAX_CHOICES + 1] if choice is not None]
    expected_type = {"string": str, "integer": int}.get(shape["type"])
    if 0 < len(choices) <= MAX_CHOICES and all(type(choice) is expected_type for choice in choices):
        shape["enum"] = [choice[:200] if expected_type is str else choice for choice in choices]
    if depth < MAX_DEPTH and shape["type"] == ArgumentType.LIST:
        shape["items"] = sanitize_schema(
            document, document.resolve_node(schema.get("items")), depth + 1
        )
    if depth < MAX_DEPTH and "properties" in schema:
        properties = {
            name: sanitize_schema(document, child, depth + 1)
            for name, child in iter_properties(document, schema)
        }
        required = [name for name in properties if name in schema.get("required", [])]
        shape |= {"properties": properties, "required": required, "additionalProperties": False}
    return shape


def is_supported_argument(argument: Draft) -> bool:
    return argument["kind"] != ArgumentType.OBJECT or argument["place"] == ParameterLocation.BODY


def assign_aliases(arguments: list[Draft]) -> list[Draft]:
    """Set an alias where a name is not ASCII or is a duplicate, such as id in path and body."""
    used_keys = set()
    for number, argument in enumerate(arguments, 1):
        key = re.sub(r"[^\w-]+", "_", argument["name"]).strip("_")[:64]
        if not (key and key.isascii()):
            argument |= {
                "alias": f"field_{number}",
                "description": argument["description"] or argument["name"],
            }
        elif key in used_keys:
            argument["alias"] = f"{argument['place']}_{key}"[:64]
        used_keys.add(key)
    return arguments


def iter_response_fields(
    document: OpenApiDocument, schema: Schema, prefix: str = ""
) -> Iterator[tuple[str, Schema]]:
    """Yield (JMESPath expression, schema) for each field, flattening one level of nesting."""
    for name, child in iter_properties(document, schema):
        if PLAIN_PATH.fullmatch(name) and "." not in name:
            if child.get("properties") and not prefix:
                yield from iter_response_fields(document, child, f"{name}.")
            else:
                yield prefix + name, child
        elif not prefix:
            yield json.dumps(name, ensure_ascii=False), child


def contains_objects(document: OpenApiDocument, schema: Schema) -> bool:
    """Return whether `schema` is an object or an array of objects.

    Such a field is not selected by default: it would expose nested fields that nobody reviewed.
    """
    return ArgumentType.OBJECT in (
        get_schema_type(schema),
        get_schema_type(document.resolve_node(schema.get("items"))),
    )


def infer_list_path(response_schema: Schema, response_fields: dict[str, Schema]) -> str:
    """Return the JMESPath expression of the response's list, or "" for a single record.

    A record with a list-valued field, such as tags, counts as a single record.
    """
    if get_schema_type(response_schema) == ArgumentType.LIST:
        return "@"
    list_fields = [
        name
        for name, schema in response_fields.items()
        if get_schema_type(schema) == ArgumentType.LIST
    ]
    if (
        not list_fields
        or "id" in response_fields
        or any(f"{name}.id" in response_fields for name in LIST_NAMES)
    ):
        return ""
    conventional = [name for name in list_fields if normalize_name(name) in LIST_NAMES]
    is_wrapper = len(response_fields) == 1 or any(
        normalize_name(name) in TOTAL_NAMES | CURSOR_NAMES | LINK_NAMES for name in response_fields
    )
    return (
        conventional[0]
        if conventional
        else list_fields[0]
        if is_wrapper and len(list_fields) == 1
        else ""
    )


def infer_pagination(arguments: list[Draft], response_fields: dict[str, Schema]) -> Draft:
    def find_field(names: set[str], field_type: str) -> str:
        return next(
            (
                name
                for name, schema in response_fields.items()
                if normalize_name(name) in names and get_schema_type(schema) == field_type
            ),
            "",
        )

    draft = {"total_at": find_field(TOTAL_NAMES, ArgumentType.INTEGER)}
    for paging, names in PAGING_PARAMETER_NAMES.items():
        paging_argument = next(
            (argument for argument in arguments if normalize_name(argument["name"]) in names), None
        )
        cursor = (
            find_field(CURSOR_NAMES | {"next"}, ArgumentType.TEXT)
            if paging == PaginationStyle.CURSOR
            else ""
        )
        if (
            paging_argument
            and paging_argument["place"] == ParameterLocation.QUERY
            and (cursor or paging != PaginationStyle.CURSOR)
        ):
            default_start = int(paging == PaginationStyle.NUMBER)
            start = paging_argument["shape"].get(
                "default", paging_argument["shape"].get("minimum", default_start)
            )
            paging_argument |= {
                "source": ArgumentSource.PAGING,
                "value": "" if cursor else str(math.ceil(start)),
            }
            return draft | {"paging": paging, "next_at": cursor}
    if link := find_field(LINK_NAMES, ArgumentType.TEXT):
        return draft | {"paging": PaginationStyle.LINK, "next_at": link}
    return draft
