"""Extract the configured fields from a JSON response with JMESPath."""

import re
from typing import Any

import jmespath
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature

from tools_app.exceptions import ToolError

LABELLED_FIELD = re.compile(r"([\w .()-]+?)\s*=(?!=)\s*(.+)")
PLAIN_PATH = re.compile(r"[\w-]+(\.[\w-]+)*")


class CustomFunctions(Functions):
    @signature({"types": ["object", "null"]})
    def _func_join_texts(self, record: dict[str, Any] | None) -> dict[str, Any]:
        """Join each rich-text cell of `record` into one string.

        Feishu returns a text cell as a list of segments: [{"type": "text", "text": "Kim"}].
        """
        return {
            name: "".join(segment["text"] for segment in cell) if is_segment_list(cell) else cell
            for name, cell in (record or {}).items()
        }


JMESPATH_OPTIONS = jmespath.Options(custom_functions=CustomFunctions())


def is_segment_list(cell: Any) -> bool:
    return isinstance(cell, list) and all(
        isinstance(segment, dict) and isinstance(segment.get("text"), str) for segment in cell
    )


def quote_plain_path(text: str) -> str:
    """Quote each name in a plain dotted path; return any other expression unchanged.

    JMESPath requires quotes around names such as start-time or 客户, which staff may omit.
    """
    if PLAIN_PATH.fullmatch(text):
        return ".".join(f'"{name}"' for name in text.split("."))
    return text


def evaluate_expression(expression: str, data: Any) -> Any:
    try:
        return (
            jmespath.search(quote_plain_path(expression), data, JMESPATH_OPTIONS)
            if expression
            else None
        )
    except JMESPathError, TypeError:
        # Omit JMESPath's error message, which contains response data.
        raise ToolError(
            _("“%s” does not match the response. Tell the user to ask an administrator.")
            % expression
        ) from None


def parse_field_list(lines: str) -> list[tuple[str, str]]:
    """Return (label, expression) for each line. An empty label selects all of an object's keys."""
    fields = []
    for line in filter(None, map(str.strip, lines.splitlines())):
        if match := LABELLED_FIELD.fullmatch(line):
            fields.append((match[1], match[2]))
        elif line == "*" or line.endswith(".*"):
            fields.append(("", line[:-2] or "@"))
        else:
            fields.append((line, line))
    return fields


def extract_record(item: Any, fields: list[tuple[str, str]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for label, expression in fields:
        value = evaluate_expression(expression, item)
        if label:
            record[label] = value
        elif isinstance(value, dict):
            record |= {
                name: field_value for name, field_value in value.items() if name not in record
            }
        elif value is not None:
            record.setdefault("value", value)
    return record


def validate_expression(text: str) -> None:
    try:
        jmespath.compile(quote_plain_path(text))
    except JMESPathError, RecursionError:
        raise ValidationError(
            _("“%(text)s” is not a field's name or a JMESPath expression."), params={"text": text}
        ) from None


def validate_fields(lines: str) -> None:
    fields = parse_field_list(lines)
    labels = [label for label, _expression in fields if label]
    if len(set(labels)) < len(labels):
        raise ValidationError(_("Two fields have the same name."))
    for _label, expression in fields:
        validate_expression(expression)
