"""First-token and idle timeouts, and the events that report a wait for the first token."""

import asyncio
import json

import pytest
from daphne.server import twisted_loop
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured

from agentplatform.chat import first_token_wait
from agentplatform.chat.models import Assistant
from agentplatform.chat.terminal import TerminalChat
from agentplatform.chat.turns import TurnRequest
from agentplatform.llm.models import ModelProvider, Timeouts
from agentplatform.llm.stream import StreamedReply
from agentplatform.settings.llm import read_timeout
from tests.support.model import make_sse_reply, make_text_reply, make_tool_call_reply

KEEP_ALIVES = [": keep-alive", ""] * 1000


@pytest.fixture
def set_timeouts(monkeypatch):
    """Override the timeouts. Unlike the model's fields, this accepts fractions of a second."""

    def patch_timeouts(first_token, idle):
        monkeypatch.setattr(ModelProvider, "get_timeouts", lambda self: Timeouts(first_token, idle))

    return patch_timeouts


@pytest.mark.parametrize(
    ("preset", "base_url", "expected"),
    [
        ("openai", "", (120, 120)),
        ("other", "https://models.example.com/v1", (120, 120)),
        ("other", "https://[not an address/v1", (120, 120)),
        ("ollama", "", (1800, 300)),
        ("openai", "http://127.0.0.1:8080/v1", (1800, 300)),
        ("other", "http://gpu-box:8000/v1", (1800, 300)),
        ("other", "https://localhost:8443/v1", (1800, 300)),
        ("other", "https://192.168.1.20/v1", (1800, 300)),
    ],
)
def test_default_timeouts_depend_on_the_server(preset, base_url, expected):
    assert ModelProvider(preset=preset, base_url=base_url).get_timeouts() == expected


def test_timeouts_are_set_for_each_model(admin, model, settings):
    form = {"preset": "other", "model": "slow", "base_url": model.url, "context_size": 32_000}
    form |= {"prompt_price": 0, "completion_price": 0, "first_token_timeout": 4000}
    admin.post("/admin/llm/modelprovider/add/", data=form | {"idle_timeout": 0})
    assert not ModelProvider.objects.exists()
    admin.post("/admin/llm/modelprovider/add/", data=form)
    assert ModelProvider.objects.get().get_timeouts() == (4000, 300)

    settings.IDLE_TIMEOUT = 7
    assert ModelProvider.from_environment().get_timeouts() == (1800, 7)


@pytest.mark.parametrize("text", ["0", "-5", "2m", "1.5", "86401"])
def test_invalid_timeout_variable_is_rejected(monkeypatch, text):
    monkeypatch.setenv("AGENTPLATFORM_IDLE_TIMEOUT", text)
    with pytest.raises(ImproperlyConfigured, match=f"AGENTPLATFORM_IDLE_TIMEOUT is '{text}'"):
        read_timeout("AGENTPLATFORM_IDLE_TIMEOUT")


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        ({"role": "assistant", "content": ""}, False),
        ({"content": None, "reasoning_content": ""}, False),
        ({"content": "<think>"}, True),
        ({"reasoning_content": "First"}, True),
        ({"tool_calls": [{"index": 0, "function": {"name": "calculate"}}]}, True),
    ],
)
def test_first_token_is_generated_output(delta, expected):
    reply = StreamedReply()
    reply.feed_bytes(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n".encode())
    assert reply.has_first_token == expected


def test_idle_timeout_starts_only_at_the_first_token(sales, model, set_timeouts):
    set_timeouts(first_token=60, idle=0.3)
    role = make_sse_reply({"role": "assistant"})
    answer = make_sse_reply({"content": "Hi."}, finish_reason="stop")
    model.set_script({"sse": [*role["sse"], *KEEP_ALIVES[:30], *answer["sse"]]}, chunk_s=0.02)
    assert sales.send_message()["answer"] == "Hi."

    model.set_script(
        {"sse": [*make_sse_reply({"content": "Half"})["sse"], *KEEP_ALIVES]}, chunk_s=0.02
    )
    turn = sales.send_message()
    assert turn["answer"] == "Half" and "raise its idle timeout" in turn["error"]


def test_events_without_output_do_not_extend_the_first_token_timeout(sales, model, set_timeouts):
    set_timeouts(first_token=0.3, idle=60)
    for lines in (KEEP_ALIVES, make_sse_reply({"role": "assistant"})["sse"] * 1000):
        model.set_script({"sse": lines}, chunk_s=0.02)
        assert "raise its first-token timeout" in sales.send_message()["error"]


def test_wait_is_reported_and_not_counted_in_the_turn_time_limit(sales, model, monkeypatch):
    monkeypatch.setattr(first_token_wait, "REPORT_INTERVAL_SECONDS", 0.3)
    Assistant.objects.update(time_limit=2)
    model.set_script(
        make_tool_call_reply("current_time"), make_text_reply("Noon."), first_token_s=1.1
    )
    events = sales.stream_message()
    assert events[-1]["status"] == "done"
    elapsed_times = [event["elapsed_seconds"] for event in events if event["kind"] == "model_wait"]
    assert elapsed_times.count(None) == 2 and elapsed_times[-1] is None and 1 in elapsed_times


def test_time_limit_still_applies_after_a_wait(sales, model):
    Assistant.objects.update(time_limit=1)
    model.set_script(make_text_reply("word " * 500, chunks=500), first_token_s=0.2, chunk_s=0.1)
    assert "more than 1 seconds" in sales.send_message()["error"]


def test_stop_cancels_first_token_wait(sales, model, monkeypatch):
    monkeypatch.setattr(first_token_wait, "REPORT_INTERVAL_SECONDS", 0.05)
    model.set_script(make_text_reply("Too late."), first_token_s=60)
    with sales.open_socket() as socket:
        socket.send("ask", message="Go.")
        events = socket.receive_until(lambda event: event["kind"] == "model_wait")
        socket.send("stop", conversation=events[0]["conversation"])
        *_, last_wait, final_event = socket.receive_until_paused()
    assert (last_wait["elapsed_seconds"], final_event["status"]) == (None, "stopped")


def test_terminal_reports_a_wait_once_on_standard_error(example, model, monkeypatch, capsys):
    monkeypatch.setattr(first_token_wait, "REPORT_INTERVAL_SECONDS", 0.05)
    model.set_script(make_text_reply("Noon."), first_token_s=0.5)
    output = []
    terminal = TerminalChat(User.objects.get(username="sales_east"), output.append)
    asyncio.run_coroutine_threadsafe(
        terminal.run_turn(TurnRequest(message="Go.")), twisted_loop
    ).result(60)
    assert "".join(output) == "Noon.\n"
    assert capsys.readouterr().err.count("The model is still reading") == 1
