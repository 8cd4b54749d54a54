"""The notes beside a question name its tables, columns, values and SQL form."""

from tests.tools_app.database.conftest import on_engines
from tests.tools_app.database.shop import create_shop
from tools_app.access.caller import Caller, PromptRequest
from tools_app.database.schema_prompt import build_schema_prompt

CUSTOMERS_AND_ORDERS = "customers JOIN orders ON customers.id = orders.customer_id"


def build_notes(user, question, tool="run_sql"):
    request = PromptRequest(question, frozenset({tool}), can_block=True)
    build_schema_prompt(Caller(user, "api", question=question, prompt_request=request))
    return " ".join(request.question_notes)


@on_engines("sqlite")
def test_notes_name_the_fewest_tables_that_account_for_the_question(company_db):
    company_db.run(
        "CREATE TABLE Parcels (SenderId INT REFERENCES customers, "
        "ReceiverId INT REFERENCES customers, UnitWeight INT)"
    )
    user = create_shop(company_db)
    company_db.get_table("customers").columns.filter(name="country").update(synonyms="国家")
    company_db.get_table("customers").save()
    expected = {
        "Thanks, that is all.": "",
        "List countries in descending order.": "Likely tables: customers. "
        "Columns: customers.country.",
        "有哪些国家？": "Likely tables: customers. Columns: customers.country.",
        "Ids of UK customers and what they were billed?": f"Likely tables: {CUSTOMERS_AND_ORDERS}. "
        "Columns: customers.id, orders.billed. Stored values: customers.country = 'UK'.",
        "Email our UK customers an order form": "First find the recipients with one run_sql call: "
        "SELECT name, email FROM customers WHERE country = 'UK' ...",
        "Send it to customers with credit of at least 1.5k and under 2,000": "First find the "
        "recipients with one run_sql call: SELECT name, email, credit FROM customers WHERE credit "
        ">= 1500.0 AND credit < 2000 ...",
        "Send it to customers with credit over 2m": "Likely tables: customers. "
        "Columns: customers.credit.",
        "Send it to all except UK customers.": "Likely tables: customers. "
        "Stored values: customers.country = 'UK'.",
        "Show both the email and country of customers": "Likely tables: customers. "
        "Columns: customers.country, customers.email.",
        "Which customers never ordered?": "Likely tables: customers, and for those with none, "
        "customers.id NOT IN (SELECT orders.customer_id FROM orders).",
        "Which customer has the most orders?": f"Likely tables: {CUSTOMERS_AND_ORDERS}. For the "
        "most or fewest, use GROUP BY ... ORDER BY COUNT(*) and LIMIT 1.",
        "Which customer has the most orders in each year?": "Likely tables: "
        f"{CUSTOMERS_AND_ORDERS}.",
        "Unit weights of parcels, by receiver's name and country": "Likely tables: Parcels JOIN "
        "customers ON Parcels.ReceiverId = customers.id. Columns: Parcels.UnitWeight, "
        "customers.name, customers.country.",
    }
    assert {question: build_notes(user, question) for question in expected} == expected
    assert build_notes(user, "The ratio of UK customers?", "query_records") == (
        "Stored values: customers.country = 'UK'."
    )

    company_db.grant_table_access("reader", "customers", country=None)
    company_db.grant_table_access("reader", "orders", customer_id="full")
    assert build_notes(user, "UK customers by country, with orders") == (
        "Likely tables: customers, orders."
    )
