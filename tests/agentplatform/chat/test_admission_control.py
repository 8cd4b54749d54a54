from tests.support.model import make_text_reply


def test_server_at_max_turns_rejects_new_turns_and_finishes_running_ones(sales, model, settings):
    settings.MAX_TURNS = 2
    model.set_script(make_text_reply("A long answer.", chunks=2), first_token_s=3)
    with sales.open_socket() as first, sales.open_socket() as second, sales.open_socket() as third:
        for socket in (first, second):
            socket.send("ask", message="Go.")
            assert socket.receive_event()["status"] == "running"

        (error_event,) = third.send_message()
        response = sales.post("chat/", json={"message": "Go."})
        assert "Try again" in error_event["error"]
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        assert len(sales.get_json("conversations/")["results"]) == 2

        assert [socket.receive_until_paused()[-1]["status"] for socket in (first, second)] == [
            "done"
        ] * 2
        model.set_script(make_text_reply("Now."))
        assert third.send_message()[-1]["status"] == "done"
