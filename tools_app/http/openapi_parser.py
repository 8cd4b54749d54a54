"""Parse an OpenAPI file, with limits on size, nesting depth and reference expansion."""

import json  # Deep nesting must raise RecursionError; pydantic_core reports invalid JSON.
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
lazy import yaml

MAX_MEGABYTES = 5
MAX_DEPTH = 100
MAX_NODES = 1_000_000
MAX_RESOLUTION_STEPS = 300_000
MAX_REFERENCE_DEPTH = 20


def build_complexity_error() -> ValidationError:
    return ValidationError(_("The file is too deeply nested, or has too many references."))


class OpenApiDocument:
    def __init__(self, content: bytes) -> None:
        if len(content) > MAX_MEGABYTES * 2**20:
            raise ValidationError(_("The file is over %d MB.") % MAX_MEGABYTES)
        self.root = parse_json_or_yaml(content)
        self.step_count = 0
        if not isinstance(self.root, dict) or not isinstance(self.root.get("paths"), dict):
            raise ValidationError(_("This is not an OpenAPI file: it has no paths."))

    def resolve_node(self, node: Any, depth: int = 0) -> dict[str, Any]:
        """Return `node` with $ref resolved, allOf merged, and nullable anyOf/oneOf unwrapped."""
        if not isinstance(node, dict) or depth > MAX_REFERENCE_DEPTH:
            self.count_steps(1)
            return {}
        alternatives = node.get("anyOf") or node.get("oneOf") or []
        self.count_steps(1 + (len(node) + len(alternatives)) // 20)
        alternatives = [schema for schema in alternatives if schema.get("type") != "null"]
        parts = [*node.get("allOf", []), *(alternatives if len(alternatives) == 1 else [])]
        if "$ref" in node:
            parts.append(self.get_reference_target(node["$ref"]))
        merged: dict[str, Any] = {}
        for part in [*(self.resolve_node(schema, depth + 1) for schema in parts), node]:
            combined = {}
            if "properties" in merged and "properties" in part:
                combined["properties"] = merged["properties"] | part["properties"]
            if all(isinstance(schema.get("required"), list) for schema in (merged, part)):
                combined["required"] = merged["required"] + part["required"]
            self.count_steps(sum(map(len, combined.values())) // 20)
            merged |= part | combined
        return {k: v for k, v in merged.items() if k not in ("$ref", "allOf", "anyOf", "oneOf")}

    def get_reference_target(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise LookupError(reference)  # Never open other files or URLs.
        node = self.root
        for name in reference[2:].split("/"):
            node = node[name.replace("~1", "/").replace("~0", "~")]
        return node

    def count_steps(self, steps: int) -> None:
        self.step_count += steps
        if self.step_count > MAX_RESOLUTION_STEPS:
            raise build_complexity_error()


def parse_json_or_yaml(content: bytes) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        text = content.decode("utf-8-sig")
        if text.lstrip().startswith("{"):
            return json.loads(text)
        check_yaml_complexity(yaml.parse(text, loader))
        return yaml.load(text, loader)
    except RecursionError:
        raise build_complexity_error() from None
    except (ValueError, yaml.YAMLError) as error:
        raise ValidationError(
            _("The file is not JSON or YAML in UTF-8: %(problem)s"),
            params={"problem": str(error)[:200]},
        ) from None


def check_yaml_complexity(events: Any) -> None:
    """Raise `ValidationError` if the YAML `events` exceed MAX_DEPTH or MAX_NODES.

    Run this before loading: deep nesting overflows the C stack, and a few aliases can expand to
    billions of nodes.
    """
    node_count = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            anchor_sizes[anchor] = node_count - start_count
        node_count += anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if node_count > MAX_NODES or len(open_collections) > MAX_DEPTH:
            raise build_complexity_error()
