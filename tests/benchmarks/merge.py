"""Compare a 10,000-email merge on the real server with a plain smtplib loop in the same run.

Both build the demo's thank-you email with its 38 KB attachment and send it to the same aiosmtpd
server, which rejects one address in 97. The baseline loop uses the platform's message builder and
encodes the attachment once, so the difference is the outbox: claims, status updates and audit
entries.
"""

import tempfile
import time
from pathlib import Path

import psutil

from tests.benchmarks.baselines import print_table
from tests.e2e.mail_merge_setup import create_recipients, prepare_merge
from tests.support.installation import Installation
from tests.support.smtp import MailServer

EMAIL_COUNT = 10_000
BASELINE_SCRIPT = """
import contextlib, smtplib, time
from tools_app.mail.message_builder import MessageBuilder
from tools_app.mail.mime import serialize_message
composer, emails = MessageBuilder(EmailBatch.objects.get()), list(OutboxMessage.objects.all())
start = time.perf_counter()
with smtplib.SMTP("127.0.0.1", {port}) as server:
    for email in emails:
        data = serialize_message(composer.build_email(email, "us@example.com"))
        with contextlib.suppress(smtplib.SMTPRecipientsRefused):
            server.sendmail("us@example.com", email.address, data)
print(time.perf_counter() - start)
"""


def main():
    with tempfile.TemporaryDirectory() as directory, MailServer(store_content=False) as smtp:
        with Installation(Path(directory), EMAIL_URL=smtp.url).run_server() as site:
            expected_count = EMAIL_COUNT - len(create_recipients(site, smtp, EMAIL_COUNT))
            finance, manager = site.create_api_client("finance"), site.create_api_client("manager")
            start = time.perf_counter()
            call = prepare_merge(finance)
            prepare_seconds = time.perf_counter() - start

            process, rss_samples, start = psutil.Process(site.process.pid), [], time.perf_counter()
            manager.approve_call(call)
            while len(smtp.received) < expected_count:
                time.sleep(0.05)
                rss_samples.append(process.memory_info().rss / 2**20)
            outbox_seconds = time.perf_counter() - start
        baseline_seconds = float(
            site.run("shell", "-v0", "-c", BASELINE_SCRIPT.format(port=smtp.port)).stdout
        )
        assert len(smtp.received) == 2 * expected_count
    row = {
        "Letters": EMAIL_COUNT,
        "Preparing, s": prepare_seconds,
        "Letters/s": EMAIL_COUNT / outbox_seconds,
    }
    row |= {
        "Bare letters/s": EMAIL_COUNT / baseline_seconds,
        "Ratio": f"{baseline_seconds / outbox_seconds:.2f}",
    }
    print_table(
        iter(
            [
                row
                | {
                    "MB at 10%": rss_samples[len(rss_samples) // 10],
                    "MB at the end": rss_samples[-1],
                }
            ]
        )
    )


if __name__ == "__main__":
    main()
