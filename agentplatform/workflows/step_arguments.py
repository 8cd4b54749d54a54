"""Parse and format a step's arguments as editable `path = value` lines (`filters.1.op = >`)."""

import json  # Needed for parse_constant, and spaces after separators, which pydantic_core lacks.
import re
from collections.abc import Callable, Iterator
from typing import Any

from django.utils.translation import gettext as _

from tools_app.exceptions import Invalid

KEY_PATTERN = re.compile(r"[^\W\d][\w-]*")
PATH_PATTERN = re.compile(rf"{KEY_PATTERN.pattern}(\.({KEY_PATTERN.pattern}|[0-9]{{1,4}})){{0,30}}")


def format_arguments(arguments: dict[str, Any]) -> str:
    lines = (line for name, value in arguments.items() for line in format_lines(name, value))
    return "\n".join(lines)


def format_lines(path: str, value: Any) -> Iterator[str]:
    if value and isinstance(value, list):
        for index, item in enumerate(value, 1):
            yield from format_lines(f"{path}.{index}", item)
    elif value and isinstance(value, dict) and all(map(KEY_PATTERN.fullmatch, value)):
        for name, item in value.items():
            yield from format_lines(f"{path}.{name}", item)
    else:
        is_unquoted = (
            isinstance(value, str) and "\n" not in value and parse_value(value.strip()) == value
        )
        yield f"{path} = {value if is_unquoted else json.dumps(value, ensure_ascii=False)}"


def parse_value(text: str) -> Any:
    """Return text parsed as JSON, or unchanged if it is not valid JSON."""
    try:
        return json.loads(text, parse_constant=str)
    except ValueError, RecursionError:
        return text


def parse_arguments(text: str) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for line in filter(str.strip, text.split("\n")):
        path, separator, value = map(str.strip, line.partition("="))
        if not (separator and PATH_PATTERN.fullmatch(path)):
            raise Invalid(_("Write “%s” as name = value.") % line.strip()[:60])
        *parents, leaf_key = path.split(".")
        node: Any = tree
        for parent in parents:
            node = node.setdefault(parent, {}) if isinstance(node, dict) else None
        if not isinstance(node, dict) or leaf_key in node:
            raise Invalid(_("Argument “%s” is defined twice.") % path)
        # The tuple marks a leaf, so a later line cannot add keys to a JSON object value.
        node[leaf_key] = (parse_value(value),)
    return {name: build_value(node) for name, node in tree.items()}


def build_value(node: Any) -> Any:
    if isinstance(node, tuple):
        return node[0]
    if all(map(str.isdecimal, node)):
        return [build_value(node[index]) for index in sorted(node, key=int)]
    if any(map(str.isdecimal, node)):
        raise Invalid(_("A list mixes indexes and names: %s.") % ", ".join(node)[:60])
    return {name: build_value(child) for name, child in node.items()}


def map_strings(value: Any, transform: Callable[[str], Any]) -> Any:
    if isinstance(value, list):
        return [map_strings(item, transform) for item in value]
    if isinstance(value, dict):
        return {name: map_strings(item, transform) for name, item in value.items()}
    return transform(value) if isinstance(value, str) else value
