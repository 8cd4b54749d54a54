"""Simplifies a JSON Schema for the model. Arguments are validated against the full schema."""

from typing import Any

RETAINED_KEYWORDS = ("type", "description", "enum", "required", "format", "minimum", "maximum")
# Without additionalProperties, servers that compile a schema to a grammar accept only {}.
ANY_OBJECT = {"type": "object", "additionalProperties": True}


def simplify_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Inline each $ref and drop the keywords that some model providers reject."""
    definitions = schema.get("$defs") or schema.get("definitions", {})

    def simplify_node(node: Any, ancestor_refs: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(node, dict):
            return {}
        sibling_keywords = {
            key: value for key, value in node.items() if key not in ("$ref", "anyOf", "oneOf")
        }
        if reference := node.get("$ref"):
            if reference in ancestor_refs:
                return simplify_node(ANY_OBJECT | sibling_keywords, ancestor_refs)
            return simplify_node(
                definitions.get(reference.rpartition("/")[2], {}) | sibling_keywords,
                (*ancestor_refs, reference),
            )
        options = node.get("anyOf") or node.get("oneOf") or []
        options = [option for option in options if option.get("type") != "null"]
        if len(options) == 1:
            return simplify_node(options[0] | sibling_keywords, ancestor_refs)

        simplified = {key: node[key] for key in RETAINED_KEYWORDS if key in node}
        if options:
            simplified["anyOf"] = [simplify_node(option, ancestor_refs) for option in options]
        if "const" in node:
            simplified["enum"] = [node["const"]]
        if node.get("default") not in (None, "", [], {}, 0):
            simplified["default"] = node["default"]
        if node.get("type") == "array":
            simplified["items"] = simplify_node(node.get("items"), ancestor_refs) or {
                "type": "string"
            }
        if node.get("type") == "object":
            fields = node.get("properties", {})
            simplified["properties"] = {
                name: simplify_node(subschema, ancestor_refs) for name, subschema in fields.items()
            }
            if extra := node.get("additionalProperties"):
                simplified["additionalProperties"] = simplify_node(extra, ancestor_refs) or True
        return simplified

    return simplify_node(schema, ())
