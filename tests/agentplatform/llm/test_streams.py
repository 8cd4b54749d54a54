"""Each file in streams/ imitates a stream format that a real server was reported to send."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentplatform.llm.exceptions import ModelError
from agentplatform.llm.stream import StreamedReply
from tests.support.model import make_text_reply

UNCHECKED_FIGURES_WARNING = (
    "\n\n> **No data was read for this answer, so its figures are unchecked.**"
)
CASES = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(Path(__file__).with_name("streams").glob("*.json"))
}


def matches_subset(actual, expected):
    if isinstance(expected, dict):
        return all(
            key in actual and matches_subset(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            map(matches_subset, actual, expected, strict=False)
        )
    return actual == expected


@pytest.mark.parametrize("name", CASES)
def test_stream_variant_is_parsed_and_replayed_in_a_turn(sales, model, name):
    expected = CASES[name]["expect"]
    model.set_script({"sse": CASES[name]["sse"]}, make_text_reply("Next."))
    answer = sales.send_message()
    steps = sales.get_last_turn(answer["conversation"])["steps"]

    text = steps[0]["text"].removesuffix(UNCHECKED_FIGURES_WARNING) if steps else ""
    assert text == expected["text"]
    successful_calls = [call for call in answer["tool_calls"] if call["status"] == "ok"]
    assert [{"name": c["tool"], "arguments": c["arguments"]} for c in successful_calls] == expected[
        "tool_calls"
    ]
    assert (answer["status"] == "failed" or successful_calls != answer["tool_calls"]) == expected[
        "error"
    ]

    model.set_script(make_text_reply("Still here."))
    assert sales.send_message(conversation=answer["conversation"])["answer"] == "Still here."
    replayed_message = model.last_messages[2]
    assert matches_subset(replayed_message, expected.get("echo", {}))
    assert replayed_message["content"] or replayed_message["tool_calls"]
    for call in replayed_message.get("tool_calls", ()):
        assert isinstance(json.loads(call["function"]["arguments"]), dict)


def parse_stream(chunks):
    emitted_text = []
    reply, error_message = StreamedReply(emitted_text.append), None
    try:
        for chunk in chunks:
            reply.feed_bytes(chunk)
        reply.finish_stream()
    except ModelError as error:
        error_message = str(error)
    assert "".join(emitted_text) == reply.text
    return (
        reply.text,
        [(call.name, call.arguments) for call in reply.tool_calls],
        reply.extra,
        error_message,
    )


@given(st.sampled_from(list(CASES)), st.integers(1, 200), st.sampled_from(["\n", "\r\n"]))
def test_parsing_is_independent_of_chunk_boundaries(name, chunk_size, newline):
    data = newline.join(CASES[name]["sse"]).encode()
    assert parse_stream(
        data[i : i + chunk_size] for i in range(0, len(data), chunk_size)
    ) == parse_stream([data])


@given(st.text("a<>/think \u2028\u0085华").map(lambda text: f"A{text}"), st.integers(1, 9))
def test_think_block_is_removed_and_answer_is_preserved(answer, chunk_size):
    text = f"\n<think>Hm </ no.</think>\n{answer}"
    deltas = (
        {"choices": [{"delta": {"content": text[i : i + chunk_size]}}]}
        for i in range(0, len(text), chunk_size)
    )
    lines = [f"data: {json.dumps(delta, ensure_ascii=False)}\n".encode() for delta in deltas]
    assert parse_stream([*lines, b"data: [DONE]"]) == (answer, [], {}, None)
