"""Parse a streamed chat completion, including the variants that compatible servers send."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from django.utils.translation import gettext as _
from pydantic_core import from_json, to_json

from agentplatform.llm.exceptions import (
    ContextOverflowError,
    FatalModelError,
    LengthLimitError,
    ModelError,
    TransientModelError,
    parse_stream_error,
)
from tools_app.json_values import sanitize_text

Json = dict[str, Any]

MAX_TOOL_CALLS = 32
MAX_STREAM_BYTES = 50 * 2**20
REASONING_FIELDS = ("reasoning_content", "reasoning")
THINK_OPEN_TAG, THINK_CLOSE_TAG = "<think>", "</think>"


@dataclass
class RequestedToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    index: int | None = None
    # Provider-specific fields, which later requests send back.
    extra: Json = field(default_factory=dict)

    def parse_arguments(self) -> Json | None:
        """Return the arguments as a dict, or None unless they are exactly one JSON object.

        Malformed JSON is not repaired, because that could run a call that the model never
        requested.
        """
        try:
            value = from_json(self.arguments.strip() or "{}", allow_inf_nan=False)
        except ValueError:
            return None
        return value if isinstance(value, dict) else None


class ThinkingFilter:
    """Removes the `<think>…</think>` block that some servers leave at the start of the text."""

    def __init__(self) -> None:
        self.buffer = ""
        self.is_thinking = False
        self.is_answering = False

    def filter_text(self, text: str) -> str:
        if self.is_answering:
            return text
        self.buffer += text
        while True:
            if self.is_thinking:
                _reasoning, close_tag, remainder = self.buffer.partition(THINK_CLOSE_TAG)
                self.buffer, self.is_thinking = (
                    remainder if close_tag else self.buffer[-len(THINK_CLOSE_TAG) :],
                    not close_tag,
                )
                if not close_tag:
                    return ""
            self.buffer = self.buffer.lstrip()
            if tag := next(
                (tag for tag in (THINK_OPEN_TAG, THINK_CLOSE_TAG) if self.buffer.startswith(tag)),
                None,
            ):
                self.buffer, self.is_thinking = self.buffer.removeprefix(tag), tag == THINK_OPEN_TAG
            elif THINK_OPEN_TAG.startswith(self.buffer) or THINK_CLOSE_TAG.startswith(self.buffer):
                return ""
            else:
                self.is_answering = True
                return self.flush()

    def flush(self) -> str:
        text, self.buffer = "" if self.is_thinking else self.buffer, ""
        return text


class StreamedReply:
    """A reply assembled from server-sent events. Call feed_bytes repeatedly, then finish_stream."""

    def __init__(self, on_text: Callable[[str], None] = lambda text: None) -> None:
        self.on_text = on_text
        self.text_parts: list[str] = []
        self.tool_calls: list[RequestedToolCall] = []
        self.extra: Json = {}  # Provider-specific fields, such as reasoning.
        self.usage: Json = {}
        self.finish_reason = ""
        self.has_done_marker = False
        self.thinking_filter = ThinkingFilter()
        self.line_buffer = bytearray()  # The bytes after the last newline.
        self.pending_text: list[str] = []
        self.byte_count = self.event_count = 0
        # Not event_count > 0: servers send a role or content filter results before the model has
        # processed the prompt.
        self.has_first_token = False

    @property
    def text(self) -> str:
        return "".join(self.text_parts)

    def get_token_count(self, token_type: str) -> int:
        count = self.usage.get(f"{token_type}_tokens") if isinstance(self.usage, dict) else 0
        return count if isinstance(count, int) and 0 < count < 2**31 else 0

    def append_text(self, text: str) -> None:
        self.text_parts.append(text)
        self.on_text(text)

    def feed_bytes(self, data: bytes) -> None:
        self.byte_count += len(data)
        if self.byte_count > MAX_STREAM_BYTES:
            raise ModelError(_("The model's answer exceeded the size limit."))
        self.line_buffer += data
        if b"\n" not in data:
            return
        *lines, self.line_buffer = self.line_buffer.split(b"\n")
        try:
            try:
                self.parse_events(lines)
            finally:
                text, self.pending_text = "".join(self.pending_text), []
                if text := text and self.thinking_filter.filter_text(text):
                    self.append_text(sanitize_text(text))
        except ValueError, TypeError, AttributeError:
            raise ModelError(
                _("The model's server sent an invalid chat completion stream.")
            ) from None

    def parse_events(self, lines: list[bytearray]) -> None:
        for line in filter(None, lines):
            if not (payload := line.startswith(b"data:") and line[5:].strip()):
                continue
            if payload == b"[DONE]":
                self.has_done_marker = True
                continue
            chunk, self.event_count = from_json(payload), self.event_count + 1
            if error := chunk.get("error"):
                raise parse_stream_error(error)
            self.usage = chunk.get("usage") or self.usage
            for choice in chunk.get("choices") or ():
                self.finish_reason = choice.get("finish_reason") or self.finish_reason
                delta = choice.get("delta") or {}
                if text := delta.pop("content", None):
                    self.pending_text.append(text)
                if delta:
                    self.merge_delta_fields(delta)
        self.has_first_token = self.has_first_token or bool(
            self.pending_text or self.tool_calls or any(self.extra.values())
        )

    def merge_delta_fields(self, delta: Json) -> None:
        if refusal := delta.get("refusal"):
            self.pending_text.append(refusal)
        for name in REASONING_FIELDS:
            if isinstance(reasoning := delta.get(name), str):
                self.extra[name] = self.extra.get(name, "") + reasoning
        for item in delta.get("reasoning_details") or ():
            self.merge_reasoning_delta(item)
        for item in delta.get("tool_calls") or ():
            self.merge_tool_call_delta(item)

    def merge_reasoning_delta(self, delta: Json) -> None:
        blocks = self.extra.setdefault("reasoning_details", [])
        if (
            not blocks
            or any(blocks[-1].get(key) != delta.get(key) for key in ("index", "type"))
            or "data" in delta
        ):
            blocks.append(dict(delta))
            return
        for key, value in delta.items():
            if value and key in ("text", "summary"):
                blocks[-1][key] = (blocks[-1].get(key) or "") + value
            elif value:
                blocks[-1][key] = value

    def merge_tool_call_delta(self, delta: Json) -> None:
        function = delta.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        call = self.find_tool_call(delta.get("id"), delta.get("index"), name)
        if call is None:
            if len(self.tool_calls) == MAX_TOOL_CALLS:
                raise ModelError(
                    _("The model asked for more than %d calls at once.") % MAX_TOOL_CALLS
                )
            self.tool_calls.append(call := RequestedToolCall(index=delta.get("index")))
        call.id = call.id or str(delta.get("id") or "")
        call.name += name if name != call.name else ""
        if arguments is not None:
            call.arguments += (
                arguments if isinstance(arguments, str) else to_json(arguments).decode()
            )
        if extra := delta.get("extra_content"):
            call.extra["extra_content"] = extra

    def find_tool_call(self, call_id: Any, index: Any, name: str) -> RequestedToolCall | None:
        """Return the tool call that a delta continues, or None if the delta starts a new one.

        Servers omit indexes, repeat them and send empty ids, so no single field identifies a call.
        """
        candidates = [call for call in self.tool_calls if index is None or call.index == index]
        if call_id:
            candidates = [call for call in candidates if call.id == call_id or not call.name]
        if not candidates:
            return None
        last_call = candidates[-1]
        if not (name and last_call.name) or (call_id and index is not None):
            return last_call
        # A name without an id and index starts a new call, unless the server is repeating it while
        # the arguments are incomplete.
        is_complete = last_call.arguments.strip() and last_call.parse_arguments() is not None
        return None if is_complete or (name != last_call.name and index is None) else last_call

    def finish_stream(self) -> None:
        """Flush the buffers. Raise ModelError if the reply is incomplete or empty."""
        self.feed_bytes(b"\n")
        if buffered_text := self.thinking_filter.flush():
            self.append_text(buffered_text)
        if self.finish_reason == "content_filter":
            raise FatalModelError(_("The provider's content filter stopped the answer."))
        if self.finish_reason == "error" or not (self.finish_reason or self.has_done_marker):
            raise TransientModelError(_("The model's answer was interrupted. Try again."))
        if self.finish_reason == "length":
            raise LengthLimitError(_("The model reached its length limit before it finished."))
        if not (self.tool_calls or self.text.strip()):
            # Some local servers return an empty reply when the prompt is too long.
            raise ContextOverflowError(
                _("The model gave an empty answer. Try again, or start a new chat.")
            )
        used_ids = {""}
        for call in self.tool_calls:
            call.id = call.id if call.id not in used_ids else f"call_{secrets.token_hex(8)}"
            used_ids.add(call.id)
