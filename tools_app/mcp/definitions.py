"""Tool definitions received from an MCP server. They are untrusted input."""

import hashlib
import json  # Stored fingerprints depend on this module's exact output.
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.utils.translation import gettext as _
lazy from jsonschema import SchemaError
lazy from jsonschema.validators import validator_for

from tools_app.definitions.json_schema import simplify_schema
from tools_app.json_values import sanitize_text

MAX_DEFINITION_CHARACTERS = 50_000
MAX_NAME_LENGTH = 200
MAX_SCHEMA_NODES = 10_000
MAX_SCHEMA_DEPTH = 40


@dataclass(frozen=True)
class ToolDefinition:
    text: str  # JSON with the protocol's field names, such as inputSchema.

    @cached_property
    def fields(self) -> dict[str, Any]:
        return json.loads(self.text)

    @property
    def name(self) -> str:
        return self.fields["name"]

    @property
    def description(self) -> str:
        text = self.fields.get("description") or self.fields.get("title") or self.name
        return " ".join(sanitize_text(text).split())

    @property
    def schema(self) -> dict[str, Any]:
        return self.fields["inputSchema"]

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.fields, sort_keys=True).encode()).hexdigest()

    def get_validation_error(self) -> str:
        """Return the reason that this definition cannot be imported, or "" if it is valid."""
        if not (0 < len(self.name) <= MAX_NAME_LENGTH and self.name.isprintable()):
            return _("its name is invalid")
        if len(self.text) > MAX_DEFINITION_CHARACTERS:
            return _("its definition is too long")
        try:
            if reason := get_reference_error(self.schema):
                return reason
            validator_for(self.schema).check_schema(self.schema)
            simplify_schema(self.schema | {"type": "object"})
        except SchemaError, AttributeError, TypeError, ValueError:
            return _("its schema is invalid")
        return ""


def get_reference_error(schema: dict[str, Any]) -> str:
    """Return the reason that the $refs in `schema` cannot be inlined, or "" if they can.

    References are inlined for the model, and a few nested ones can expand to gigabytes.
    """
    definitions = schema.get("$defs") or schema.get("definitions", {})
    stack: list[tuple[Any, int, tuple[str, ...]]] = [(schema, 0, ())]
    for _visit in range(MAX_SCHEMA_NODES):
        if not stack:
            return ""
        node, depth, ancestor_refs = stack.pop()
        if depth > MAX_SCHEMA_DEPTH:
            break
        if isinstance(node, dict):
            reference = node.get("$ref")
            if isinstance(reference, str) and reference not in ancestor_refs:
                if not reference.startswith("#"):
                    return _("its schema refers to another document")
                target = definitions.get(reference.rpartition("/")[2])
                stack.append((target, depth + 1, (*ancestor_refs, reference)))
            node = list(node.values())
        if isinstance(node, list):
            stack += [(child, depth + 1, ancestor_refs) for child in node]
    return _("its schema is too large or too deeply nested")
