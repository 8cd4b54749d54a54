import json
from itertools import pairwise
from types import SimpleNamespace as Stub

from hypothesis import given
from hypothesis import strategies as st

from agentplatform.chat import context_window
from agentplatform.chat.history import StoredTurn
from agentplatform.chat.models import Step, Turn
from agentplatform.llm.exceptions import ContextOverflowError
from agentplatform.llm.models import ModelProvider
from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.model_server import check_tool_messages


def make_stored_turn(number, reply_lengths, status):
    call_records = [
        {"call": str(n), "id": f"c{n}", "name": "f", "arguments": "{}", "extra": {}}
        for n in range(len(reply_lengths))
    ]
    steps = [Step(text="", calls=[record]) for record in call_records] + [Step(text="Done.")] * (
        status == "done"
    )
    calls_by_id = {
        str(n): Stub(status="ok", reply="result=r1\n" + "华" * length)
        for n, length in enumerate(reply_lengths)
    }
    return StoredTurn(
        Turn(number=number, question=f"Question {number}", status=status), steps, calls_by_id, []
    )


@given(
    st.lists(st.lists(st.integers(0, 900), max_size=3), min_size=1, max_size=12),
    st.integers(100, 12_000),
)
def test_truncated_messages_fit_max_bytes_and_are_well_formed(reply_lengths_by_turn, max_bytes):
    turns = [
        make_stored_turn(
            n, reply_lengths, "running" if n == len(reply_lengths_by_turn) - 1 else "done"
        )
        for n, reply_lengths in enumerate(reply_lengths_by_turn)
    ]
    try:
        messages = context_window.build_messages("Rules.", turns, "", max_bytes)
    except ContextOverflowError:
        assert max_bytes < 3000
        return
    check_tool_messages(messages)
    assert context_window.get_json_size(messages) <= max_bytes
    assert [m["role"] for m in messages[:2]] == ["system", "user"]
    questions = [m["content"] for m in messages if m["role"] == "user"]
    assert questions == [turn.turn.question for turn in turns[-len(questions) :]]
    assert all(m["content"].startswith("result=r1") for m in messages if m["role"] == "tool")


def test_long_conversation_fits_context_and_mostly_keeps_its_prefix(sales, model):
    ModelProvider.objects.create(model="small", base_url=model.url, context_size=12_000)
    model.set_script(
        make_tool_call_reply("query_records", table="customers"), make_text_reply("Some customers.")
    )
    conversation, first_requests = None, []
    for number in range(48):
        conversation = sales.send_message(f"Question {number}", conversation=conversation)[
            "conversation"
        ]
        first_requests.append(model.recent_requests[-2])
        assert (
            len(json.dumps(model.recent_requests[-1], ensure_ascii=False, separators=",:").encode())
            < 12_000 * 3
        )
    prefix_matches = [
        current["messages"][: len(previous["messages"])] == previous["messages"]
        and previous["tools"] == current["tools"]
        for previous, current in pairwise(first_requests)
    ]
    assert 0.65 < sum(prefix_matches) / len(prefix_matches) < 1
    assert "left out to save room" in str(first_requests[-1])
    assert "too long" in sales.send_message("长" * 20_000)["error"]


def test_repeated_failing_call_ends_the_turn(sales, model):
    failing_call = make_tool_call_reply("query_records", table="nothing")
    model.set_script(
        failing_call, make_tool_call_reply("query_records", table="other"), *[failing_call] * 6
    )
    answer = sales.send_message()
    assert (len(answer["tool_calls"]), answer["status"]) == (2, "done")  # No repeat is run.
    assert model.stats.requests == 5
    assert "same call kept failing" in answer["answer"]
