"""Convert a conversation to model messages that fit the context window.

Old tool results are truncated first, and then whole turns are dropped. Both boundaries advance
several turns at a time, so that consecutive requests share a prefix and hit the provider's prompt
cache.
"""

from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from agentplatform.chat.history import StoredTurn
from agentplatform.chat.models import Step, TurnStatus
from agentplatform.llm.exceptions import build_overflow_error
from agentplatform.llm.stream import Json
from tools_app.models import ToolCallStatus

TRUNCATION_STEP_TURNS = 4
TRUNCATED_RESULT_LENGTH = 200
NOT_RUN_MESSAGE = "Error (cancelled): This call did not run."
REPEAT_MESSAGE = (
    "Error (repeated): This same call already failed, so it was not run. Read that error and "
    "write a different call, or tell the user."
)
CORRECTION_MESSAGE = "If you can fix it, reply with only the corrected tool call."
STILL_RUNNING_MESSAGE = "This was approved and is still running. Do not call it again."
NO_ANSWER_MESSAGE = "(No answer was given.)"
ANSWER_WITHHELD_MESSAGE = (
    "(This answer is withheld, because the user's rights changed. Query again.)"
)


def build_messages(
    system_prompt: str,
    turns: list[StoredTurn],
    model_key: str,
    max_bytes: int,
    question_notes: Sequence[str] = (),
    reminder: str = "",
) -> list[Json]:
    """Return messages whose JSON fits in max_bytes, or raise ContextOverflowError.

    question_notes are appended to the last question, and reminder to the last message. In messages
    of their own, they would make a small model answer in prose.
    """
    extra_bytes = len(to_json([question_notes, reminder]))
    messages = fit_messages(system_prompt, turns, model_key, max_bytes - extra_bytes)
    question = next(message for message in reversed(messages) if message["role"] == "user")
    if not question["content"].startswith("{"):  # JSON from a program stays valid JSON.
        question["content"] += "".join(f"\n({note})" for note in question_notes)
    if reminder:
        messages[-1]["content"] += f"\n{reminder}"
    return messages


def fit_messages(
    system_prompt: str, turns: list[StoredTurn], model_key: str, max_bytes: int
) -> list[Json]:
    system_messages = [{"role": "system", "content": system_prompt}]
    full_turns = [build_turn_messages(turn, model_key, truncated_step_count=0) for turn in turns]
    messages = system_messages + [
        message for turn_messages in full_turns for message in turn_messages
    ]
    if get_json_size(messages) <= max_bytes:
        return messages

    truncated_turns = [
        build_turn_messages(turn, model_key, truncated_step_count=len(turn.steps)) for turn in turns
    ]
    sizes = [
        (get_json_size(truncated), get_json_size(full))
        for truncated, full in zip(truncated_turns, full_turns, strict=True)
    ]
    for first_kept, first_full in iter_truncation_points(turns):
        kept_sizes = (sizes[index][index >= first_full] for index in range(first_kept, len(turns)))
        if get_json_size(system_messages) + sum(kept_sizes) <= max_bytes:
            kept_turns = truncated_turns[first_kept:first_full] + full_turns[first_full:]
            return system_messages + [
                message for turn_messages in kept_turns for message in turn_messages
            ]
    for step_count in range(1, len(turns[-1].steps) + 1):
        if (
            get_json_size(
                messages := system_messages + build_turn_messages(turns[-1], model_key, step_count)
            )
            <= max_bytes
        ):
            return messages
    raise build_overflow_error()


def iter_truncation_points(turns: list[StoredTurn]) -> Iterator[tuple[int, int]]:
    """Yield (first_kept, first_full) turn indexes, from least to most truncation.

    Turns before first_kept are dropped. Turns before first_full have their tool results truncated.
    """
    last_index = len(turns) - 1
    boundaries = [
        index
        for index, stored_turn in enumerate(turns)
        if stored_turn.turn.number % TRUNCATION_STEP_TURNS == 0
    ]
    last_boundary = max(boundaries, default=0)
    yield from ((0, boundary) for boundary in boundaries)
    yield from ((boundary, last_boundary) for boundary in boundaries[:-1])
    yield from (
        (first_kept, last_index)
        for first_kept in range(max(boundaries[:-1], default=0), last_index + 1)
    )


def get_json_size(messages: list[Json]) -> int:
    return len(to_json(messages))


def build_turn_messages(
    stored_turn: StoredTurn, model_key: str, truncated_step_count: int
) -> list[Json]:
    messages: list[Json] = [{"role": "user", "content": stored_turn.turn.question}]
    for index, step in enumerate(() if stored_turn.is_withheld else stored_turn.steps):
        message = build_assistant_message(step, model_key)
        if messages[-1]["role"] == "assistant":  # Some servers require alternating roles.
            message["content"] = f"{messages.pop()['content']}\n\n{message['content']}"
        messages.append(message)
        for call_record in step.calls:
            result_text = get_tool_result_text(stored_turn, call_record)
            content = (
                truncate_tool_result(result_text) if index < truncated_step_count else result_text
            )
            messages.append({"role": "tool", "tool_call_id": call_record["id"], "content": content})
    if messages[-1]["role"] != "assistant" and stored_turn.turn.status != TurnStatus.RUNNING:
        messages.append(
            {
                "role": "assistant",
                "content": ANSWER_WITHHELD_MESSAGE
                if stored_turn.is_withheld
                else NO_ANSWER_MESSAGE,
            }
        )
    return messages


def build_assistant_message(step: Step, model_key: str) -> Json:
    is_same_model = step.model == model_key
    text = f"(Written by {step.author}, a person:) {step.text}" if step.author else step.text
    message: Json = {"role": "assistant", "content": text, **(step.extra if is_same_model else {})}
    if step.calls:
        message["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": call["arguments"]},
                **(call["extra"] if is_same_model else {}),
            }
            for call in step.calls
        ]
    return message


def get_tool_result_text(stored_turn: StoredTurn, call_record: Json) -> str:
    call = stored_turn.calls.get(call_record["call"])
    if call is None:
        return REPEAT_MESSAGE if call_record.get("is_repeat") else NOT_RUN_MESSAGE
    if call.status == ToolCallStatus.INVALID:
        return f"{call.reply}\n{CORRECTION_MESSAGE}"
    return (
        STILL_RUNNING_MESSAGE if call.status == ToolCallStatus.RUNNING else call.reply or "(empty)"
    )


def truncate_tool_result(result_text: str) -> str:
    """Keep only the first line, whose result id and totals let other tools use the result."""
    if len(result_text) <= TRUNCATED_RESULT_LENGTH:
        return result_text
    return (
        result_text.partition("\n")[0][:TRUNCATED_RESULT_LENGTH]
        + "… (The rest is left out to save room.)"
    )
