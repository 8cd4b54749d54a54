"""Events sent to clients over both the websocket and SSE. docs/api.md describes them."""

from collections.abc import Callable
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from tools_app.execution.serializers import ToolCallSchema

TurnStatusValue = Literal["running", "waiting_approval", "done", "failed", "stopped", "interrupted"]
HandoverState = Literal["waiting", "answered"] | None


class StepSchema(BaseModel):
    number: int
    text: str
    author: str | None = Field(description="The staff author's username, or null for the model.")
    calls: list[ToolCallSchema]


class TurnSchema(BaseModel):
    id: UUID
    number: int
    question: str
    status: TurnStatusValue
    error: str | None
    withheld: bool
    rating: int
    answer: str
    steps: list[StepSchema]


class ConversationSchema(BaseModel):
    """A snapshot of a stored conversation and its turns."""

    kind: Literal["conversation"] = "conversation"
    conversation: UUID
    title: str
    assistant: str | None
    handover: HandoverState
    turns: list[TurnSchema]


class TurnChanged(BaseModel):
    kind: Literal["turn"] = "turn"
    conversation: UUID
    turn: UUID
    question: str
    status: TurnStatusValue
    error: str | None = None
    frames: dict[int, int] = Field(
        default_factory=dict,
        description="Each step's last frame number, to detect a lost final frame.",
    )


class TextAdded(BaseModel):
    kind: Literal["text"] = "text"
    turn: UUID
    step: int
    frame: int = Field(description="Counts from 1 in each step. A gap means that one was lost.")
    author: str | None = None
    text: str
    append: bool = Field(description="If false, this replaces the step's text so far.")


class CallChanged(BaseModel):
    kind: Literal["call"] = "call"
    turn: UUID
    call: ToolCallSchema


class ModelWaitChanged(BaseModel):
    """Sent every few seconds until the model produces its first token."""

    kind: Literal["model_wait"] = "model_wait"
    turn: UUID
    elapsed_seconds: int | None = Field(description="Null once the wait has ended.")


class HandoverChanged(BaseModel):
    kind: Literal["handover"] = "handover"
    conversation: UUID
    handover: HandoverState


class ErrorEvent(BaseModel):
    """The client's last message was rejected."""

    kind: Literal["error"] = "error"
    error: str


Event = Annotated[
    ConversationSchema
    | TurnChanged
    | TextAdded
    | CallChanged
    | ModelWaitChanged
    | HandoverChanged
    | ErrorEvent,
    Field(discriminator="kind"),
]


class TextDeltaEmitter:
    """Emits one step's text as numbered frames, so that a subscriber can detect a lost frame."""

    def __init__(
        self, turn_id: UUID, step_number: int, emit_event: Callable[[TextAdded], None]
    ) -> None:
        self.turn_id, self.step_number, self.emit_event = turn_id, step_number, emit_event
        self.deltas: list[str] = []
        self.frame_count = 0

    def emit_delta(self, text: str) -> None:
        self.deltas.append(text)
        self.frame_count += 1
        self.emit_event(self.build_event(text, append=len(self.deltas) > 1))

    def replace_text(self, text: str) -> None:
        self.deltas = []
        self.emit_delta(text)

    def build_replay_events(self) -> list[TextAdded]:
        return [self.build_event("".join(self.deltas), append=False)] if self.deltas else []

    def build_event(self, text: str, *, append: bool) -> TextAdded:
        return TextAdded(
            turn=self.turn_id,
            step=self.step_number,
            frame=self.frame_count,
            text=text,
            append=append,
        )
