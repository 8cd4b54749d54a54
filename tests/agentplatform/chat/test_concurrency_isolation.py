"""A slow tool or a slow client does not delay other users."""

import socket as sockets
import threading

from tests.support.model import make_text_reply, make_tool_call_reply
from tests.support.prerequisites import wait_until


def test_blocked_tool_does_not_delay_other_users(add_tool, sales, finance, model):
    entered, released = threading.Event(), threading.Event()

    @add_tool(read_only=True, time_limit=60)
    def hang() -> str:
        """Wait."""
        entered.set()
        return str(released.wait(60))

    model.set_script(make_tool_call_reply("hang"), make_text_reply("Done."))
    with sales.open_socket() as socket:
        socket.send("ask", message="Please.")
        wait_until(entered.is_set)
        assert finance.send_message()["answer"] == "Done."
        released.set()
        assert socket.receive_until_paused()[-1]["status"] == "done"


def test_stalled_sse_client_blocks_neither_its_turn_nor_other_users(sales, finance, model):
    long_text = "word " * 400_000
    model.set_script(make_text_reply(long_text, chunks=200))
    body = b'{"message": "Please.", "stream": true}'
    host, port = sales.base_url.removeprefix("http://").split(":")
    with sockets.socket() as client_socket:
        client_socket.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 1024)
        client_socket.connect((host, int(port)))
        client_socket.sendall(
            f"POST /api/v1/chat/ HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\n"
            f"Authorization: {sales.headers['Authorization']}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n".encode()
            + body
        )
        assert finance.send_message()["answer"].strip() == long_text.strip()
        wait_until(lambda: sales.get_json("conversations/")["results"])
        conversation = sales.get_json("conversations/")["results"][0]["id"]
        assert sales.wait_for_turn_end(conversation)["answer"].strip() == long_text.strip()
