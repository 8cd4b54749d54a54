"""The state that a turn needs in order to run, loaded when it starts or resumes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from django.utils.translation import gettext as _
from pydantic_core import to_json

from agentplatform.chat.history import StoredTurn
from agentplatform.chat.models import Assistant, Turn
from agentplatform.chat.prompt import (
    NEXT_STEP_PROMPT,
    PLAN_FIRST_PROMPT,
    PLAN_TOOL_NAME,
    build_system_prompt,
)
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.llm.models import ModelProvider
from agentplatform.llm.stream import Json
from tools_app.access.caller import Caller, PromptRequest
from tools_app.access.principal import make_tool_scope
from tools_app.access.provenance import Provenance, serialize_provenance
from tools_app.database.question_terms import SEND_REQUEST_PATTERN
from tools_app.execution import catalog
from tools_app.execution.catalog import GrantedTool
from tools_app.knowledge.tool_selection import get_discovered_tool_names, select_tools
from tools_app.models import Quota, ToolCall, ToolCallStatus

RESULT_REPLY_PATTERN = re.compile(r"result=(\w+) rows=[1-9]")


@dataclass
class TurnContext:
    assistant: Assistant
    caller: Caller
    providers: list[ModelProvider]  # The primary model, then its fallback.
    spending_quotas: list[Quota]
    granted_tools: list[GrantedTool]  # Every tool that may be called.
    stored_turns: list[StoredTurn]  # The last one is the current turn.
    provenance: Provenance
    prompt_request: PromptRequest = field(init=False)
    system_prompt: str = ""
    # The tools that are described to the model. Within a turn it only grows, so that providers can
    # cache its start.
    tool_definitions: list[Json] = field(default_factory=list)

    @property
    def current_turn(self) -> StoredTurn:
        return self.stored_turns[-1]

    @property
    def turn(self) -> Turn:
        return self.current_turn.turn

    def list_calls(self) -> list[ToolCall]:
        return [call for stored_turn in self.stored_turns for call in stored_turn.calls.values()]

    def build_prompt(self, *, can_block: bool) -> None:
        """With `can_block`, it searches and samples the data, which can take seconds."""
        tool_names = frozenset(tool.spec.name for tool in self.granted_tools)
        self.prompt_request = request = PromptRequest(self.turn.question, tool_names, can_block)
        question = self.turn.question if can_block else ""
        caller = replace(self.caller, question=question, prompt_request=request)
        calls = self.list_calls()
        known_names = {n for call in calls for n in (call.tool, *get_discovered_tool_names(call))}
        tools = [
            tool
            for tool in select_tools(request, self.granted_tools, known_names)
            if tool.spec.superseded_by not in tool_names
        ]
        self.system_prompt = build_system_prompt(caller, self.assistant, self.granted_tools)
        self.add_permissions(caller.read_log.permissions)
        if self.turn.plan_first:
            steps = [t.get_prompt_definition() for t in tools if not t.spec.calls_other_tools]
            self.system_prompt += f"\n\n{PLAN_FIRST_PROMPT}\n{to_json(steps).decode()}"
            tools = [tool for tool in tools if tool.spec.name == PLAN_TOOL_NAME]
        self.tool_definitions = [
            tool.get_prompt_definition()
            for tool in tools
            if not tool.spec.needs and (tool.spec.name == PLAN_TOOL_NAME) == self.turn.plan_first
        ]
        self.add_tool_definitions(calls)

    def add_tool_definitions(self, calls: list[ToolCall]) -> None:
        """Describe the tools that `calls` have found, or have produced an input for."""
        inputs = self.prompt_request.available_inputs
        for call in calls:
            inputs.update(name for name in ("result", "file") if f"{name}=" in call.reply)
        names = {name for call in calls for name in get_discovered_tool_names(call)}
        called_names = {call.tool for call in calls}
        names |= {
            spec.name
            for spec in (tool.spec for tool in self.granted_tools)
            if spec.needs in inputs or (spec.needs and spec.name in called_names)
        }
        names -= {definition["name"] for definition in self.tool_definitions}
        self.tool_definitions += [
            tool.get_prompt_definition()
            for tool in self.granted_tools
            if tool.spec.name in names and not self.turn.plan_first
        ]

    def find_next_step(self) -> dict[str, str] | None:
        """Return the tool that the question asks for, and the newest result to pass to it."""
        steps, calls = self.current_turn.steps, self.current_turn.calls
        call = calls.get(steps[-1].calls[-1]["call"]) if steps and steps[-1].calls else None
        if not (call and (result_id := RESULT_REPLY_PATTERN.match(call.reply))):
            return None
        question_words = re.findall("[a-z]+", self.turn.question.lower())
        question_words += ["send"] if SEND_REQUEST_PATTERN.search(self.turn.question) else []
        called_names = {
            call.tool for call in calls.values() if call.status != ToolCallStatus.INVALID
        }
        if any(
            t.spec.calls_other_tools and t.spec.name in called_names for t in self.granted_tools
        ):
            return None  # A workflow may have done the rest of the job.
        for tool in self.tool_definitions:
            # The word that asks for a tool: `send` for send_email, and `chart` for make_chart.
            name, keyword = tool["name"], tool["name"].removeprefix("make_").partition("_")[0]
            takes_result = "result" in tool["parameters"]["properties"]
            if takes_result and keyword in question_words and name not in called_names:
                return {"name": name, "result_id": result_id[1]}
        return None

    def get_next_step_reminder(self) -> str:
        """A small model would otherwise stop after its query, with the job half done."""
        return NEXT_STEP_PROMPT.format(**step) if (step := self.find_next_step()) else ""

    def build_caller(self, tool_name: str) -> Caller:
        is_blocked = self.turn.plan_first and tool_name != PLAN_TOOL_NAME
        only_tools = frozenset({PLAN_TOOL_NAME}) if is_blocked else self.caller.only_tools
        return replace(self.caller, only_tools=only_tools, context_provenance=self.provenance)

    def add_permissions(self, permissions: Iterable[Sequence[str]]) -> None:
        if permissions := list(permissions):
            self.provenance = serialize_provenance([*self.provenance, *permissions])

    def add_quoted_permissions(self, reply_text: str) -> None:
        """Require the permissions of the prompt's sample values that the model has repeated."""
        folded_text = reply_text.casefold()
        self.add_permissions(
            permission
            for value, permissions in self.prompt_request.quoted_values.items()
            if value.casefold() in folded_text and contains_word(folded_text, value.casefold())
            for permission in permissions
        )

    def add_tool_calls(self, calls: list[ToolCall]) -> None:
        self.current_turn.calls |= {str(call.pk): call for call in calls}
        self.add_permissions(permission for call in calls for permission in call.provenance)
        self.add_tool_definitions(calls)


def contains_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", text))


def get_allowed_tool_names(assistant: Assistant) -> frozenset[str] | None:
    return None if assistant.all_tools else frozenset(tool.name for tool in assistant.tools.all())


def build_turn_context(
    assistant: Assistant, stored_turns: list[StoredTurn], spending_quotas: list[Quota]
) -> TurnContext:
    turn = stored_turns[-1].turn
    user, allowed_tool_names = turn.conversation.user, get_allowed_tool_names(assistant)
    api_key_scope = make_tool_scope(turn.conversation.key_tools)
    caller = Caller(
        user, turn.entry_point, str(turn.pk), allowed_tool_names, key_tools=api_key_scope
    )
    provider = assistant.provider or ModelProvider.get_default()
    granted_tools = catalog.list_granted_tools(caller)
    if turn.plan_first and all(tool.spec.name != PLAN_TOOL_NAME for tool in granted_tools):
        raise RequestRejectedError(
            _("This assistant cannot plan for you: that needs the tool %s.") % PLAN_TOOL_NAME
        )
    history_permissions = (
        permission
        for stored_turn in stored_turns
        if not stored_turn.is_withheld
        for permission in stored_turn.provenance
    )
    providers = list(filter(None, [provider, provider and provider.fallback]))
    context = TurnContext(
        assistant, caller, providers, spending_quotas, granted_tools, stored_turns, provenance=[]
    )
    context.add_permissions(history_permissions)
    context.build_prompt(can_block=False)
    return context
