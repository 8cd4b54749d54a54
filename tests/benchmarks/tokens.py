"""What the model is sent, and must write, for "Mail our 50 best customers a letter".

LangChain's SQL agent, as its tutorial builds it, needs at best the figures below. It has tools for
SQL and for mail and no others. The job runs with just those, with the structured query tools in
place of SQL, and with all that Sales has.
"""

from functools import partial

from pydantic_core import to_json

from tests.benchmarks import peers
from tests.benchmarks.site import example_site, give_sales_only, ratio
from tests.support.model import ScriptedModel, calls, says
from tests.support.needs import eventually
from tests.support.smtp import MailServer

LANGCHAIN_SENT, LANGCHAIN_GENERATED = 67_569, 24_523  # In 7 calls, for 50 letters.
BIG_COMPANY = """
import sqlite3
from agentplatform.demo import sales_data
from tools_app.models import Quota
Quota.objects.all().delete()
with sqlite3.connect(sales_data.path()) as database:
    (region,) = database.execute("SELECT id FROM regions WHERE name = 'East China'").fetchone()
    for n in range(10_000, 20_000):
        customer = (n, f"Customer {n}", "Buyer", f"c{n}@example.com", "", "Shanghai", region)
        database.execute("INSERT INTO customers VALUES (?, ?, ?, ?, ?, ?, ?, 0)", customer)
        order = (n * 10, n, 1, 1, n, "2026-01-01", "2026-02-01")
        database.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", order)
"""


def by_totals(count):
    return calls(
        "aggregate_records",
        table="orders",
        measures=["sum(amount) as sales"],
        group_by=["customer.name", "customer.email"],
        order_by=["sales desc"],
        limit=count,
    )


def by_sql(count):
    sql = (
        "SELECT c.name, c.email, SUM(o.amount) AS sales FROM orders o JOIN customers c "
        f"ON c.id = o.customer_id GROUP BY c.name, c.email ORDER BY sales DESC LIMIT {count}"
    )
    return calls("run_sql", sql=sql)


def job(client, manager, model, smtp, query, count):
    mail = calls("send_email", template="thank_you", result="$RESULT")
    model.will(query(count), mail, says(f"The {count} letters are on their way."))
    model.reset()
    before = len(smtp.received)
    answer = client.ask(f"Mail our {count} best customers a letter")
    manager.approve(answer["tool_calls"][-1])
    eventually(lambda: len(smtp.received) >= before + count, 600)
    assert client.finished_turn(answer["conversation"])["status"] == "done"
    stats, last = model.stats, model.recent[-1]
    return {
        "Tools": len(model.recent[0]["tools"]),
        "Letters": len(smtp.received) - before,
        "Model calls": stats.requests,
        "Bytes sent": stats.bytes_received,
        "Ratio": ratio(stats.bytes_received, LANGCHAIN_SENT),
        "Of tools, a call": len(to_json(last["tools"])),
        "Bytes generated": stats.bytes_generated,
        "Ratio of those": ratio(stats.bytes_generated, LANGCHAIN_GENERATED),
    }


def saved_workflow(client, model):
    model.reset()
    call = client.call("thank_top_customers")
    return {"Saved workflow": call["result"]["status"], "Model calls": model.stats.requests}


def main():
    model = ScriptedModel()
    with (
        MailServer(keeps_content=False) as smtp,
        example_site(model.url, EMAIL_URL=smtp.url) as site,
    ):
        client, manager = site.with_key("sales_east"), site.with_key("manager")
        workflow = saved_workflow(client, model)
        site.run("shell", "-c", BIG_COMPANY)
        run = partial(job, client, manager, model, smtp)
        rows = [run(by_totals, 50)]
        give_sales_only(site, "query_records", "aggregate_records", "send_email")
        rows.append(run(by_totals, 50))
        give_sales_only(site, "run_sql", "send_email")
        peers.print_table([*rows, run(by_sql, 50), run(by_sql, 10_000)])
        peers.print_table([workflow])


if __name__ == "__main__":
    main()
