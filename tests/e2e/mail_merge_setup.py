"""Set-up for a large mail merge on a real server process."""

import sqlite3
from contextlib import closing

REJECTION_INTERVAL = 97


def make_email_address(index):
    return f"p{index}@example.com"


def create_recipients(site, smtp, count):
    """Add a data source with count recipients. Return the addresses that smtp will reject."""
    with closing(sqlite3.connect(site.directory / "people.db")) as database, database:
        database.execute("CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, email TEXT)")
        rows = ((n, f"Customer {n}", make_email_address(n)) for n in range(count))
        database.executemany("INSERT INTO people VALUES (?, ?, ?)", rows)
    role_options = ("--allow-all", "Finance", "--allow-all", "Managers")
    site.run("add_source", "crm", f"sqlite:///{site.directory / 'people.db'}", *role_options)
    smtp.rcpt_responses = {
        make_email_address(n): "550 5.1.1 No such user" for n in range(0, count, REJECTION_INTERVAL)
    }
    return set(smtp.rcpt_responses)


def prepare_merge(finance):
    result = finance.get_tool_result("query_records", table="people")
    call = finance.call_tool("send_email", template="thank_you", result=result["id"])
    assert call["status"] == "waiting_approval", call["error"]
    return call
