"""Select the tools to send to the model when there are too many for the prompt."""

from collections.abc import Collection, Iterator
from typing import Any

from tools_app.access.caller import PromptRequest
from tools_app.execution.catalog import GrantedTool
from tools_app.knowledge.index import IndexEntry, SearchIndex, get_search_index
from tools_app.knowledge.tokenizer import humanize_identifier
from tools_app.models import ToolCall

SELECTION_THRESHOLD = 24  # Select by search above this many tools, not counting built-in ones.
SELECTED_TOOL_COUNT = 12
BUILTIN_PACKAGES = ("tools_app.", "agentplatform.")


def select_tools(
    request: PromptRequest, granted_tools: list[GrantedTool], keep: Collection[str] = ()
) -> list[GrantedTool]:
    """Return the built-in tools, those named in `keep`, and the best matches for the question.

    The order of `granted_tools` is preserved.
    """
    if not ((candidates := get_selection_candidates(granted_tools)) and request.try_blocking()):
        return granted_tools
    matches = search_tools(granted_tools, request.question, SELECTED_TOOL_COUNT)
    excluded_names = (
        {tool.spec.name for tool in candidates} - {tool.spec.name for tool in matches} - set(keep)
    )
    return [tool for tool in granted_tools if tool.spec.name not in excluded_names]


def get_discovered_tool_names(call: ToolCall) -> list[str]:
    if call.tool != "search_knowledge" or not call.value:
        return []
    return [hit["source"] for hit in call.value["hits"] if hit["kind"] == "tool"]


def search_tools(granted_tools: list[GrantedTool], question: str, limit: int) -> list[GrantedTool]:
    by_name = {tool.spec.name: tool for tool in granted_tools}
    names = get_tool_index(granted_tools).search_keys(question, limit) if question else []
    return [by_name[name] for name in names]


def get_selection_candidates(granted_tools: list[GrantedTool]) -> list[GrantedTool]:
    """Return the tools that are not built in, or [] if they are within SELECTION_THRESHOLD."""
    if len(granted_tools) <= SELECTION_THRESHOLD:
        return []
    custom_tools = [tool for tool in granted_tools if not is_builtin(tool)]
    return custom_tools if len(custom_tools) > SELECTION_THRESHOLD else []


def is_builtin(tool: GrantedTool) -> bool:
    return not tool.settings.provider and tool.spec.function.__module__.startswith(BUILTIN_PACKAGES)


def get_tool_index(granted_tools: list[GrantedTool]) -> SearchIndex:
    return get_search_index(
        tuple(
            build_tool_entry(**tool.get_definition())
            for tool in get_selection_candidates(granted_tools)
        )
    )


def build_tool_entry(name: str, description: str, parameters: dict[str, Any]) -> IndexEntry:
    body = " ".join([description, *iter_schema_text(parameters)])
    return IndexEntry(
        key=name,
        title=name,
        body=body,
        embedding_text=f"{humanize_identifier(name)}: {description}",
    )


def iter_schema_text(schema: Any) -> Iterator[str]:
    """Yield the names, descriptions and enum values of the parameters in `schema`."""
    if isinstance(schema, dict):
        yield str(schema.get("description", ""))
        yield from map(str, schema.get("enum") or ())
        yield from iter_schema_text(schema.get("items"))
        for name, child in schema.get("properties", {}).items():
            yield name
            yield from iter_schema_text(child)
