import gc
import threading

import pytest
from django.contrib.auth.models import User
from websockets.exceptions import ConnectionClosed, InvalidStatus

from agentplatform.chat import turn_runner
from tests.support.clients import extract_text, extract_tool_calls
from tests.support.model import make_text_reply, make_tool_call_reply, merge_tool_call_replies
from tests.support.prerequisites import wait_until

LONG_TEXT = "".join(f"word{n} " for n in range(300))


@pytest.fixture
def session_client(example):
    return example.create_session_client("sales_east")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": None},
        {"Cookie": None},
        {"Authorization": "Bearer wrong"},
    ],
)
def test_handshake_with_invalid_origin_or_credentials_is_rejected(session_client, headers):
    with pytest.raises(InvalidStatus, match="403"), session_client.open_socket(**headers):
        pass


@pytest.mark.parametrize("action", ["sign out", "deactivate"])
def test_socket_closes_after_logout_or_deactivation(session_client, model, action):
    with session_client.open_socket() as socket:
        session_client.post("/accounts/logout/") if action == "sign out" else User.objects.update(
            is_active=False
        )
        with pytest.raises(ConnectionClosed, match="4401"):
            socket.send_message()
    assert model.stats.requests == 0


def test_invalid_message_is_rejected_and_socket_stays_open(sales, model):
    model.set_script(make_text_reply("Hello."))
    with sales.open_socket() as socket:
        for text in ("{", '{"kind": "approve"}', '{"kind": "ask"}'):
            socket.connection.send(text)
            assert socket.receive_event()["kind"] == "error"
        assert extract_text(socket.send_message()) == "Hello."


def test_turn_survives_disconnect_and_only_its_owner_can_watch(session_client, finance, model):
    model.set_script(make_text_reply(LONG_TEXT, chunks=300), chunk_s=0.005)
    with session_client.open_socket() as socket:
        socket.send("ask", message="Go on.")
        conversation = socket.receive_until(lambda event: event["kind"] == "text")[0][
            "conversation"
        ]
    with session_client.open_socket() as socket, finance.open_socket() as other_socket:
        other_socket.send("watch", conversation=conversation)
        socket.send("watch", conversation=conversation)
        events = socket.receive_until_paused()
        other_socket.send("nonsense")
        assert [other_socket.receive_event()["kind"] for _ in range(2)] == ["error", "error"]
    assert (events[0]["kind"], extract_text(events)) == ("conversation", LONG_TEXT)
    assert len(events) < 150, "text deltas must be batched into frames"
    assert model.stats.requests == 1


def test_stop_keeps_partial_text(session_client, model):
    model.set_script(make_text_reply(LONG_TEXT, chunks=300), chunk_s=0.1)
    with session_client.open_socket() as socket:
        socket.send("ask", message="Go on.")
        events = socket.receive_until(lambda event: event["kind"] == "text")
        socket.send("stop", conversation=events[0]["conversation"])
        events += socket.receive_until_paused()
    assert events[-1]["status"] == "stopped"
    assert (
        session_client.get_last_turn(events[0]["conversation"])["answer"]
        == extract_text(events)
        != LONG_TEXT
    )


def test_blocked_tool_can_be_stopped_and_does_not_delay_other_users(
    sales, finance, add_tool, model
):
    release = threading.Event()

    @add_tool(read_only=True, time_limit=60)
    def block() -> None:
        """Hang."""
        release.wait(60)

    model.set_script(
        merge_tool_call_replies(
            make_tool_call_reply("calculate", expression="1"), make_tool_call_reply("block")
        )
    )
    with sales.open_socket() as socket:
        socket.send("ask", message="Hang.")
        conversation = socket.receive_until(
            lambda event: event.get("call", {}).get("status") == "ok"
        )[0]["conversation"]
        model.set_script(make_text_reply("Here."))
        assert finance.send_message()["answer"] == "Here."
        socket.send("stop", conversation=conversation)
        assert socket.receive_until_paused()[-1]["status"] == "stopped"
        assert extract_text(socket.send_message(conversation=conversation)) == "Here."
    release.set()
    assert model.tool_replies[0] == "1" and "cancelled" in model.tool_replies[1]


def test_running_event_is_sent_only_for_slow_calls(sales, add_tool, model, monkeypatch):
    release = threading.Event()

    @add_tool(read_only=True, time_limit=60)
    def slow() -> str:
        """Takes until it has been seen."""
        return str(release.wait(60))

    model.set_script(make_tool_call_reply("slow"), make_text_reply("Done."))
    with sales.open_socket() as socket:
        socket.send("ask", message="Go.")
        assert (
            socket.receive_until(lambda event: event["kind"] == "call")[-1]["call"]["status"]
            == "running"
        )
        release.set()
        assert extract_tool_calls(socket.receive_until_paused())[0]["result"] == "True"

        monkeypatch.setattr(turn_runner, "RUNNING_EVENT_DELAY_SECONDS", 60)
        assert [
            event["call"]["status"] for event in socket.send_message() if event["kind"] == "call"
        ] == ["ok"]


def test_late_subscriber_is_replayed_only_the_current_step(session_client, model):
    model.set_script(
        make_tool_call_reply("current_time") | make_text_reply("Looking."),
        make_text_reply(LONG_TEXT, chunks=300),
        chunk_s=0.01,
    )
    with session_client.open_socket() as sender, session_client.open_socket() as subscriber:
        sender.send("ask", message="Go on.")
        events = sender.receive_until(lambda event: event.get("step") == 1)
        subscriber.send("watch", conversation=events[0]["conversation"])
        assert {
            event["step"] for event in subscriber.receive_until_paused() if event["kind"] == "text"
        } == {1}


def get_turn_ids_in_memory():
    return {
        str(instance.turn.pk)
        for instance in gc.get_objects()
        if type(instance) is turn_runner.TurnRunner
    }


def test_finished_turn_is_freed_without_garbage_collector(session_client, model, add_tool):
    @add_tool(read_only=True, time_limit=60)
    def list_turns() -> list[str]:
        """Show that a running turn is found."""
        return sorted(get_turn_ids_in_memory())

    model.set_script(make_tool_call_reply("list_turns"), make_text_reply("Done."))
    gc.collect()
    gc.disable()
    try:
        with session_client.open_socket() as socket:
            events = socket.send_message()
        turn = events[0]["turn"]
        assert turn in extract_tool_calls(events)[0]["result"]
        wait_until(lambda: turn not in get_turn_ids_in_memory(), 5)
    finally:
        gc.enable()
