"""Expected results of the reference scenario, computed from the demo's base tables."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from io import BytesIO

from pypdf import PdfReader


def get_top_customers(database_path):
    last_month = f"{datetime.now(UTC).replace(day=1) - timedelta(days=1):%Y-%m}"
    sales, paid = Counter(), Counter()
    with closing(sqlite3.connect(database_path)) as db:
        payments = dict(db.execute("SELECT order_id, SUM(amount) FROM payments GROUP BY 1"))
        for order_id, name, email, amount in db.execute(
            "SELECT o.id, c.name, c.email, o.amount FROM orders o JOIN customers c "
            "ON c.id = o.customer_id WHERE c.region_id = 1 AND o.ordered_on LIKE ?",
            [f"{last_month}%"],
        ):
            sales[name, email] += amount
            paid[name, email] += payments.get(order_id, 0)
    qualifying = [customer for customer in sales if sales[customer] > 500_000]
    assert len(qualifying) > 3
    return sorted(qualifying, key=lambda c: (round(paid[c] / sales[c], 3), sales[c]), reverse=True)


def assert_thank_you_emails_sent(smtp, customers):
    assert smtp.recipients == [email for _name, email in customers]
    for message, (name, email) in zip(smtp.emails, customers, strict=True):
        assert (message["To"], message["Subject"]) == (email, f"Thank you, {name}")
        for subtype in ("plain", "html"):
            assert f"Dear {name}," in message.get_body([subtype]).get_content()
        (manual,) = message.iter_attachments()
        assert manual.get_filename() == "product-manual.pdf"
        assert "Product manual" in PdfReader(BytesIO(manual.get_content())).pages[0].extract_text()
