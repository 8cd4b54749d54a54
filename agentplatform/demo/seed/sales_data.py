"""The demo's sales database: fictional data from a fixed random seed, dated relative to today."""

import random
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Any

from dateutil.relativedelta import relativedelta
from django.conf import settings
from django.utils import timezone

MONTH_COUNT = 13
CUSTOMER_COUNT = 80
REGIONS = {
    "East China": ("华东", ["Shanghai", "Hangzhou", "Suzhou", "Nanjing", "Ningbo", "Hefei"]),
    "South China": ("华南", ["Shenzhen", "Guangzhou", "Foshan"]),
    "North China": ("华北", ["Beijing", "Tianjin", "Taiyuan"]),
    "West China": ("西部", ["Chengdu", "Chongqing", "Kunming"]),
}
BRANDS = [
    "Bluecrane",
    "Jadewell",
    "Lanternhill",
    "Redmaple",
    "Silverpine",
    "Eastbrook",
    "Northgate",
    "Goldreed",
    "Cloudbridge",
    "Stonelotus",
    "Brightriver",
    "Greenheron",
    "Ironbamboo",
]
INDUSTRIES = ["Machinery", "Textiles", "Chemicals", "Foods", "Waterworks", "Electronics", "Paper"]
CONTACTS = ["Wang Fang", "Li Wei", "Zhang Min", "Liu Yang", "Chen Jing", "Zhao Lei", "Sun Yue"]
PRODUCT_LINES = [("Centrifugal pump", 8600), ("Control valve", 2400), ("Flow meter", 3900)]
PRODUCT_LINES += [("Filter unit", 5200), ("Pressure sensor", 780), ("Drive controller", 6400)]

SCHEMA = """
CREATE TABLE IF NOT EXISTS regions (id INTEGER PRIMARY KEY, name TEXT NOT NULL, name_zh TEXT);
CREATE TABLE IF NOT EXISTS customers (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, contact TEXT, email TEXT, phone TEXT, city TEXT,
    region_id INTEGER NOT NULL REFERENCES regions (id), credit_limit DECIMAL(12, 2)
);
CREATE TABLE IF NOT EXISTS products (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, category TEXT NOT NULL,
    price DECIMAL(12, 2) NOT NULL, cost DECIMAL(12, 2) NOT NULL
);
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES customers (id),
    product_id INTEGER NOT NULL REFERENCES products (id), quantity INTEGER NOT NULL,
    amount DECIMAL(12, 2) NOT NULL, ordered_on DATE NOT NULL, due_on DATE NOT NULL
);
CREATE TABLE IF NOT EXISTS payments (
    id INTEGER PRIMARY KEY, order_id INTEGER NOT NULL REFERENCES orders (id),
    amount DECIMAL(12, 2) NOT NULL, paid_on DATE NOT NULL, method TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS orders_by_customer ON orders (customer_id, ordered_on);
CREATE INDEX IF NOT EXISTS payments_by_order ON payments (order_id);
CREATE VIEW IF NOT EXISTS overdue_orders AS
SELECT c.name, c.email, o.id AS order_id, o.due_on,
       o.amount - (SELECT TOTAL(p.amount) FROM payments p WHERE p.order_id = o.id) AS owed
FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.due_on < DATE('now') AND owed > 0;
CREATE VIEW IF NOT EXISTS monthly_sales AS
SELECT month, customer_id, c.name, c.email, r.name AS region, sales, collected,
       ROUND(100.0 * collected / sales, 1) AS collection_rate
FROM (
    SELECT DATE(ordered_on, 'start of month') AS month, customer_id, TOTAL(amount) AS sales,
           TOTAL((SELECT TOTAL(p.amount) FROM payments p WHERE p.order_id = o.id)) AS collected
    FROM orders o GROUP BY 1, 2
) JOIN customers c ON c.id = customer_id JOIN regions r ON r.id = c.region_id;
"""


def get_database_path() -> Path:
    return settings.DATA_DIR / "example_sales.sqlite3"


def is_database_stale() -> bool:
    if not get_database_path().exists():
        return False
    zone = timezone.get_default_timezone()
    modified_on = datetime.fromtimestamp(get_database_path().stat().st_mtime, zone).date()
    return modified_on < timezone.localdate().replace(day=1)


def write_database() -> None:
    """Regenerate every table in one transaction, so concurrent queries never see partial data."""
    with closing(sqlite3.connect(get_database_path())) as database:
        database.executescript(SCHEMA)
        with database:
            for table, rows in generate_tables(timezone.localdate()).items():
                database.execute(f"DELETE FROM {table}")
                placeholders = ", ".join("?" * len(rows[0]))
                database.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)


def generate_tables(today: date) -> dict[str, list[tuple[Any, ...]]]:
    rng = random.Random(7)
    regions = [
        (n, name, name_zh) for n, (name, (name_zh, _cities)) in enumerate(REGIONS.items(), 1)
    ]
    products = [
        (n, f"{line} {size}", line, price * size // 100, price * size * 62 // 10000)
        for n, ((line, price), size) in enumerate(product(PRODUCT_LINES, (100, 200, 350)), 1)
    ]
    customers = []
    for n, (brand, industry) in enumerate(
        rng.sample(list(product(BRANDS, INDUSTRIES)), CUSTOMER_COUNT), 1
    ):
        region_id, region_name, _name_zh = rng.choices(regions, weights=(4, 2, 2, 1))[0]
        city = rng.choice(REGIONS[region_name][1])
        email = f"{industry}@{brand}.example.com".lower()
        contact, phone = rng.choice(CONTACTS), f"1380000{rng.randrange(10_000):04}"
        credit_limit = rng.randrange(2, 30) * 100_000
        customers.append(
            (n, f"{city} {brand} {industry}", contact, email, phone, city, region_id, credit_limit)
        )

    orders: list[tuple[Any, ...]] = []
    payments: list[tuple[Any, ...]] = []
    # The random sequence depends on a month's age, not its date, so last month's orders are the
    # same whatever today is. Months are generated oldest first.
    for age_months, customer in product(reversed(range(MONTH_COUNT)), customers):
        month_start = today.replace(day=1) - relativedelta(months=age_months)
        for _order in range(rng.randint(1, 4)):
            item, day = rng.choice(products), month_start + timedelta(days=rng.randrange(28))
            quantity = max(1, round(customer[-1] * rng.uniform(0.02, 0.16) / item[3]))
            paid_fraction = rng.choice(
                (1, 1, 1, 0.9, 0.8, 0.5, 0.3) if age_months < 4 else (1,) * 30 + (0.5,)
            )
            paid_on = min(day + timedelta(days=rng.randrange(25)), today)
            method = rng.choice(("bank transfer", "bank transfer", "acceptance bill"))
            if day <= today:
                amount, due_on = quantity * item[3], day + timedelta(days=30)
                orders.append(
                    (len(orders) + 1, customer[0], item[0], quantity, amount, str(day), str(due_on))
                )
                payments.append(
                    (
                        len(orders),
                        len(orders),
                        round(amount * paid_fraction, 2),
                        str(paid_on),
                        method,
                    )
                )
    return {
        "regions": regions,
        "customers": customers,
        "products": products,
        "orders": orders,
        "payments": payments,
    }
