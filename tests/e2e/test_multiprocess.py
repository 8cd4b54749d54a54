"""Turns are shared between server processes and can be retried after a restart."""

import json
import os
import time

import pytest

from tests.support.clients import Client, extract_text, extract_tool_calls
from tests.support.installation import Installation
from tests.support.model import REFERENCE_SCRIPT, make_text_reply, make_tool_call_reply
from tests.support.prerequisites import require_dependency, wait_until
from tests.support.smtp import find_free_port

pytestmark = pytest.mark.full

LONG_REPLY = "".join(f"word{n} " for n in range(300))


@pytest.fixture
def environment(model):
    return {"OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "scripted"}


def test_turn_can_be_watched_stopped_and_approved_on_another_process(tmp_path, model, environment):
    environment["REDIS_URL"] = require_dependency(
        os.environ.get("TEST_REDIS_URL"), "a server in TEST_REDIS_URL"
    )
    environment["AGENTPLATFORM_DATA_DIR"] = str(tmp_path / "data")
    (tmp_path / "second").mkdir()
    with (
        Installation(tmp_path, **environment).run_server() as first_site,
        Installation(tmp_path / "second", **environment).run_server("serve") as second_site,
    ):
        first_client = first_site.create_api_client("sales_east")
        second_client = Client(
            second_site.base_url, first_client.headers["Authorization"].split()[1]
        )
        with first_client.open_socket() as requester, second_client.open_socket() as watcher:
            model.set_script(make_text_reply(LONG_REPLY, chunks=300), chunk_s=0.01)
            requester.send("ask", message="Go on.")
            conversation = requester.receive_until(lambda event: event["kind"] == "text")[0][
                "conversation"
            ]
            watcher.send("watch", conversation=conversation)
            assert (
                extract_text(watcher.receive_until_paused()) == LONG_REPLY
                and model.stats.requests == 1
            )
            requester.receive_until_paused()

            time.sleep(15)  # Exceeds the default read timeouts of Redis clients.
            model.set_script(make_text_reply(LONG_REPLY, chunks=300), chunk_s=0.2)
            requester.send("ask", message="Again.", conversation=conversation)
            watcher.receive_until(lambda event: event["kind"] == "text")
            watcher.send("stop", conversation=conversation)
            assert (
                requester.receive_until_paused()[-1]["status"]
                == watcher.receive_until_paused()[-1]["status"]
                == "stopped"
            )

            model.set_script(*REFERENCE_SCRIPT)
            second_client.approve_call(
                extract_tool_calls(requester.send_message(conversation=conversation))[-1]
            )
            assert extract_text(requester.receive_until_paused()) == REFERENCE_SCRIPT[-1]["text"]
    assert "Traceback" not in first_site.log + second_site.log


def test_turn_is_interrupted_by_restart_and_can_be_retried(tmp_path, model, environment):
    site, port = Installation(tmp_path, **environment), find_free_port()
    model.set_script(
        make_tool_call_reply("current_time"), make_text_reply(LONG_REPLY, chunks=300), chunk_s=0.02
    )
    with site.run_server(port=port):
        sales = site.create_api_client("sales_east")
        with sales.open_socket() as socket:
            socket.send("ask", message="Go on.")
            events = socket.receive_until(lambda event: event["kind"] == "text")
            site.process.kill()
    conversation = events[0]["conversation"]
    model.set_script(make_tool_call_reply("current_time"), make_text_reply("Noon."))
    with site.run_server("serve", port):
        wait_until(lambda: sales.get_last_turn(conversation)["status"] == "interrupted", 40)
        assert sales.send_json(f"conversations/{conversation}/retry/")["tool_calls"] == []
        first_step, last_step = sales.get_last_turn(conversation)["steps"]
    assert (first_step["calls"], last_step["text"]) == (extract_tool_calls(events), "Noon.")
    assert json.loads(model.tool_replies[0]) == first_step["calls"][0]["result"]
