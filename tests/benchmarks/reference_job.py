"""Give a real model the README's job in the example company, and check who gets the emails.

    uv run python -m tests.benchmarks.reference_job MODEL_URL USER:WORDING ... [--no-workflow]

WORDING is an index into `WORDINGS`.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.baselines import print_table
from tests.e2e.reference_scenario import get_top_customers
from tests.support.installation import Installation
from tests.support.model import REFERENCE_PROMPT
from tests.support.smtp import MailServer

WORDINGS = [
    REFERENCE_PROMPT,
    "Among East China customers whose sales last month were above 500,000, email a thank-you "
    "letter to the 3 with the best collection rate. Attach the product manual.",
]
DISABLE_WORKFLOW_SCRIPT = "Tool.objects.filter(name='thank_top_customers').update(enabled=False)"


def measure_job(site, smtp, case):
    username, _colon, index = case.partition(":")
    client, start = site.create_api_client(username), time.perf_counter()
    turn = client.post("chat/", json={"message": WORDINGS[int(index)]}, timeout=None).json()
    seconds = round(time.perf_counter() - start)
    calls = [[call["tool"], call["arguments"], call["error"]] for call in turn["tool_calls"]]
    print(json.dumps([case, calls, turn["answer"], turn["error"]]), file=sys.stderr, flush=True)
    smtp.received.clear()
    for call in client.get_json("approvals/")["results"]:
        client.approve_call(call)
        client.wait_for_delivery(call)
    customers = get_top_customers(site.directory / "data" / "example_sales.sqlite3")[:3]
    expected = sorted(address for _name, address in customers)
    return {
        "Case": case,
        "Calls": len(calls),
        "Seconds to the approval": seconds,
        "Correct": sorted(smtp.recipients) == expected,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_url")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--no-workflow", action="store_true")
    options = parser.parse_args()
    with MailServer() as smtp, tempfile.TemporaryDirectory() as directory:
        environment = {"OPENAI_BASE_URL": options.model_url, "OPENAI_MODEL": "local"}
        site = Installation(Path(directory), EMAIL_URL=smtp.url, **environment)
        with site.run_server():
            if options.no_workflow:
                site.run("shell", "-c", DISABLE_WORKFLOW_SCRIPT)
            print_table(measure_job(site, smtp, case) for case in options.cases)


if __name__ == "__main__":
    main()
