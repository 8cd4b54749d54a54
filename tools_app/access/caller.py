from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self
from uuid import UUID

from django.contrib.auth.models import User

from audit_app.actions import EntryPoint
from audit_app.recording import Actor, generate_trace_id
from tools_app.access.principal import Principal, ToolScope


class DataPermission(NamedTuple):
    """One permission under which data was read. It is stored as a list, so field order is fixed."""

    origin: str  # "table:12", "manual:3", or "tool:name" for rows that no data policy governs.
    column: str = ""
    mask: str = ""
    row_filter: str = ""


@dataclass(slots=True)
class ReadLog:
    """The permissions and SQL that one call used. The call's output requires those permissions."""

    permissions: set[DataPermission] = field(default_factory=set)
    sql: list[str] = field(default_factory=list)  # The executed statements, for the audit log.
    display_sql: str = ""  # Omits the data policy's conditions, which can be confidential.
    description: str = ""  # `display_sql` in plain words.
    verified_question: str = ""  # Set if the SQL is that of a verified query.

    def inherit_provenance(self, provenance: Iterable[Sequence[str]]) -> None:
        self.permissions.update(DataPermission(*permission) for permission in provenance)


@dataclass(slots=True)
class PromptRequest:
    """What a turn tells the briefings that build its prompt, and what they report back."""

    question: str
    tool_names: frozenset[str]
    # False on the first attempt, which runs in a transaction and must not search or query.
    can_block: bool
    is_incomplete: bool = False
    # What there is to pass to tools: "result", "file", "document" or an undescribed "table".
    available_inputs: set[str] = field(default_factory=set)
    # Appended to the question, so that the system prompt stays cacheable.
    question_notes: list[str] = field(default_factory=list)
    # The cell values in the prompt. A reply that repeats one requires its permissions.
    quoted_values: dict[str, set[DataPermission]] = field(default_factory=dict)

    def add_quoted_values(self, values: dict[str, set[DataPermission]]) -> None:
        shared = {
            value: items | values.get(value, set()) for value, items in self.quoted_values.items()
        }
        self.quoted_values = values | shared

    def try_blocking(self) -> bool:
        """Return whether slow work may run now. If not, the prompt is built again on a thread."""
        self.is_incomplete |= not self.can_block
        return self.can_block


class RefetchOptions(NamedTuple):
    """Requests all rows of a previously truncated result. `Rows.rows` may then be an iterator."""

    as_of: datetime  # The reference time for relative dates such as "last month".
    max_rows: int


@dataclass(frozen=True, slots=True)
class Caller:
    """The user and context that a tool runs for. It is never built from the tool's arguments."""

    user: User
    entry_point: str
    trace_id: str = field(default_factory=generate_trace_id)
    only_tools: frozenset[str] | None = None  # Restricts the user's grants; never extends them.
    question: str = ""  # The user's message, which briefings use to select relevant content.
    prompt_request: PromptRequest | None = None  # Set while a turn's prompt is built.
    # The permissions required by all the data that the model has received.
    context_provenance: Sequence[Sequence[str]] = ()
    call_id: UUID | None = None  # The id of the current ToolCall.
    approved_by: str = ""  # Set while an approved effect is committed.
    refetch: RefetchOptions | None = None
    read_log: ReadLog = field(default_factory=ReadLog)
    key_tools: ToolScope = None  # The API key's scope, which also applies to workflow steps.

    @classmethod
    def from_principal(cls, principal: Principal, entry_point: str) -> Self:
        return cls(principal.user, entry_point, key_tools=principal.scope)

    @classmethod
    def from_record(cls, record: Any, approved_by: str = "") -> Self:
        """Rebuild the caller from a stored ToolCall or WorkflowRun."""
        only_tools = None if record.only_tools is None else frozenset(record.only_tools)
        return cls(
            record.user, record.entry_point, record.trace_id, only_tools, approved_by=approved_by
        )

    @property
    def serialized_scope(self) -> list[str] | None:
        scope = self.key_tools if self.only_tools is None else self.only_tools
        return None if scope is None else sorted(filter(self.is_tool_in_scope, scope))

    @property
    def actor(self) -> Actor:
        return Actor.for_user(self.user, self.entry_point, self.trace_id)

    @property
    def is_dry_run(self) -> bool:
        """Whether this is an evaluation, where effects are prepared but cannot be approved."""
        return self.entry_point == EntryPoint.EVALUATION

    def is_tool_in_scope(self, tool_name: str) -> bool:
        return (self.only_tools is None or tool_name in self.only_tools) and (
            self.key_tools is None or tool_name in self.key_tools
        )
