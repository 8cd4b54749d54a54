"""Argument types, and conversion between argument values and text."""

import json  # Needed for parse_float, and spaces after separators, which pydantic_core lacks.
import math
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _


class ArgumentType(models.TextChoices):
    """The values are JSON Schema type names."""

    TEXT = "string", _("Text")
    INTEGER = "integer", _("Whole number")
    NUMBER = "number", _("Number")
    BOOLEAN = "boolean", _("true or false")
    LIST = "array", _("List")
    OBJECT = "object", _("JSON object")


PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    ArgumentType.INTEGER: (int,),
    ArgumentType.NUMBER: (int, float),
    ArgumentType.BOOLEAN: (bool,),
    ArgumentType.LIST: (list,),
    ArgumentType.OBJECT: (dict,),
}


def parse_value(text: str, argument_type: str) -> Any:
    """Parse `text` as `argument_type`, or raise `ValueError`.

    A list is either a JSON array or comma-separated items.
    """
    if argument_type == ArgumentType.TEXT:
        return text
    if argument_type == ArgumentType.LIST and not text.startswith("["):
        return [item.strip() for item in text.split(",")]
    try:
        value = json.loads(text, parse_float=parse_finite_float, parse_constant=parse_finite_float)
    except RecursionError:
        raise ValueError(argument_type) from None
    if type(value) not in PYTHON_TYPES[argument_type]:
        raise ValueError(argument_type)
    return value


def parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
