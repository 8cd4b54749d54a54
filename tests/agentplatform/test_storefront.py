"""Tests of the demo's Python tools."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from django.contrib.auth.models import Group, User

from agentplatform.demo.models import Customer, Employee, Leave, Order, Product, Sku
from agentplatform.demo.seed.store_and_employees import create_product
from tests.support.model import make_tool_call_reply

STOREFRONT_TOOLS = {"search_products", "product_detail", "product_stock"}
STOREFRONT_TOOLS |= {"my_orders", "my_account", "cancel_order"}
MONDAY = date.today() + timedelta(days=14 - date.today().weekday())


@pytest.fixture
def shopper(example):
    return example.create_api_client("shopper")


def get_tool_names(client):
    return {tool["name"] for tool in client.get_json("tools/")["results"]}


def get_product_id(name):
    return Product.objects.get(name=name).pk


def test_shoppers_have_separate_tools_and_a_limit_of_three_rounds(shopper, sales, model):
    assert get_tool_names(shopper) == STOREFRONT_TOOLS | {"ask_for_person"}
    assert not get_tool_names(sales) & STOREFRONT_TOOLS
    assert get_tool_names(sales) >= {"read_file", "write_file", "find_employee", "request_leave"}
    model.set_script(*[make_tool_call_reply("search_products")] * 6)
    assert [call["status"] for call in shopper.send_message()["tool_calls"]] == ["ok"] * 3


def test_only_published_products_and_public_fields_are_returned(shopper):
    result = shopper.get_tool_result("search_products", keyword="PUMP")
    assert (result["columns"], result["total"]) == (["id", "name", "category", "price"], 4)
    assert shopper.get_tool_result("search_products", keyword="%")["total"] == 0
    for product_id in (get_product_id("Solar pump"), get_product_id("Hand pump"), 10**12):
        for tool in ("product_detail", "product_stock"):
            assert "no such product" in shopper.call_tool(tool, product_id=product_id)["error"]

    html = "<style>p{}</style><h1>R&amp;D</h1><script>x()</script><p>" + "<b>长</b>" * 300
    Product.objects.update(description=html)
    detail = shopper.get_tool_result("product_detail", product_id=get_product_id("Pond pump"))
    assert set(detail) == {"id", "name", "category", "price", "description"}
    assert detail["description"] == "R&D " + "长" * 196


def test_search_arguments_are_clamped(shopper):
    ids = [create_product("w" * 50, "Bulk", 1, "").pk for _ in range(105)]

    def search_product_ids(**arguments):
        rows = shopper.get_tool_result(
            "search_products", keyword="w" * 50 + "cut off", **arguments
        )["rows"]
        return [row[0] for row in rows]

    assert search_product_ids(page_size=999) == search_product_ids(page=-3) == ids[:5]
    assert search_product_ids(page=2) == ids[5:10]
    assert search_product_ids(page=10**12, page_size=0) == [ids[99]]


def test_stock_total_includes_truncated_skus(shopper):
    Sku.objects.update(stock=10, locked=3)
    Product.objects.update(stock=500, locked=20)
    ball_valve, check_valve, pond_pump = (
        shopper.get_tool_result("product_stock", product_id=get_product_id(name))
        for name in ("Ball valve", "Check valve", "Pond pump")
    )
    assert (len(ball_valve["skus"]), ball_valve["skus_truncated"], ball_valve["available"]) == (
        10,
        True,
        12 * 7,
    )
    assert (len(check_valve["skus"]), check_valve["skus_truncated"], check_valve["available"]) == (
        4,
        False,
        4 * 7,
    )
    assert (pond_pump["skus"], pond_pump["available"]) == ([], 480)


def test_orders_and_account_are_scoped_to_the_caller_and_masked(example, shopper):
    orders, account = shopper.get_tool_result("my_orders"), shopper.get_tool_result("my_account")
    assert [row[0] for row in orders["rows"]] == ["S5004", "S5003", "S5002", "S5001"]
    assert (account["balance"], account["points"]) == ("320.00", 1450)
    masked = ["138****1001", "Hangzhou ****"]
    assert orders["rows"][0][-2:] == [account["phone"], account["address"]] == masked
    assert shopper.call_tool("my_orders", customer_id="1002")["status"] == "invalid"

    user = User.objects.create(username="visitor")
    user.groups.add(Group.objects.get(name="Shoppers"))
    client = example.create_api_client("visitor")
    assert client.call_tool("my_account")["status"] == "denied"
    user.attributes.create(name="customer_id", value="1002")
    assert [row[0] for row in client.get_tool_result("my_orders")["rows"]] == ["S5005"]


def test_order_is_cancelled_once_by_its_owner_after_approval(shopper):
    other_customers, missing, shipped = (
        shopper.call_tool("cancel_order", order=number) for number in ("S5005", "S9", "S5002")
    )
    assert other_customers["error"] == missing["error"] and "shipped" in shipped["error"]

    waiting_calls = [shopper.call_tool("cancel_order", order="S5003") for _ in range(3)]
    assert Order.objects.get(pk="S5003").status == "paid"
    with ThreadPoolExecutor() as pool:
        outcomes = sorted(call["status"] for call in pool.map(shopper.approve_call, waiting_calls))
    assert outcomes == ["failed", "failed", "ok"]
    order = Order.objects.get(pk="S5003")
    assert (order.status, order.sku.locked, order.customer.balance) == ("cancelled", 0, 320 + 680)


@pytest.mark.parametrize("change", [{"status": "shipped"}, {"customer": "1002"}])
def test_cancellation_fails_if_order_changes_before_approval(shopper, change):
    call = shopper.call_tool("cancel_order", order="S5003")
    Order.objects.filter(pk="S5003").update(**change)
    assert shopper.approve_call(call)["status"] == "failed"
    assert Customer.objects.get(pk="1001").balance == 320


def test_staff_can_find_employees_and_request_leave(sales):
    assert sales.get_tool_result("find_employee", keyword="徐慧")["rows"] == [
        ["Xu Hui (徐慧)", "Finance", "Accountant", "finance@example.com", "803"]
    ]

    def request_leave(first_offset, last_offset):
        first_day, last_day = (str(MONDAY + timedelta(days=n)) for n in (first_offset, last_offset))
        return sales.call_tool("request_leave", first_day=first_day, last_day=last_day)

    for first_offset, last_offset, expected_error in [
        (3, 1, "first_day"),
        (5, 6, "weekend"),
        (0, 20, "too few"),
    ]:
        assert expected_error in request_leave(first_offset, last_offset)["error"]
    week, overlapping = request_leave(0, 7), request_leave(7, 8)
    assert week["card"]["facts"]["Working days"] == "6" and not Leave.objects.exists()
    assert sales.approve_call(week)["status"] == "ok"
    assert "already" in sales.approve_call(overlapping)["error"]
    assert Employee.objects.get(user__username="sales_east").annual_days_left == 4
