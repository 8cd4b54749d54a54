"""A real SMTP server that records the messages it receives."""

import asyncio
import socket
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class MailServer:
    def __init__(self, store_content=True, **options):
        self.store_content, self.connection_count = store_content, 0
        self.received = []  # (recipients, raw message) pairs.
        self.notifications = []  # Messages with an Auto-Submitted header; not in `received`.
        self.rcpt_responses = {}  # Email address -> RCPT response to send instead of 250.
        self.stall_after_data = False
        self.port = find_free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.controller = Controller(self, hostname="127.0.0.1", port=self.port, **options)

    def __enter__(self):
        self.controller.start()
        return self

    def __exit__(self, *exception):
        self.controller.stop()

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        self.connection_count += 1
        return responses

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.rcpt_responses:
            return self.rcpt_responses[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if b"\r\nAuto-Submitted:" in envelope.content[:2000]:
            self.notifications.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"
        self.received.append((envelope.rcpt_tos, envelope.content if self.store_content else b""))
        if self.stall_after_data:
            await asyncio.sleep(30)
        return "250 OK"

    @property
    def emails(self):
        return [message_from_bytes(data, policy=policy.default) for _to, data in self.received]

    @property
    def recipients(self):
        return [address for addresses, _data in self.received for address in addresses]
