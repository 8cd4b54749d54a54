"""The storefront assistant's tools, used as the example in docs/tools.md.

Shoppers are untrusted, so each tool returns an explicit list of fields, clamps its arguments, and
takes the shopper's identity from caller.
"""

from decimal import Decimal
from typing import Any, Literal

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils.translation import gettext as _

from agentplatform.demo.models import Customer, Order, Product, Sku
from agentplatform.demo.tool_provider import tool
from templates_app.html_text import convert_html_to_text
from tools_app.access.user_attributes import get_user_attributes
from tools_app.kit import Caller, Card, Denied, Effect, Invalid, Rows, ToolError

MAX_PAGE_SIZE = 5
MAX_PAGE = 100
MAX_KEYWORD_LENGTH = 50
MAX_DESCRIPTION_LENGTH = 200
MAX_SKUS = 10

OrderStatus = Literal["unpaid", "paid", "shipped", "delivered", "cancelled"]


@tool(read_only=True)
def search_products(keyword: str = "", page: int = 1, page_size: int = MAX_PAGE_SIZE) -> Rows:
    """Find products in the store, at most 5 a page.

    Args:
        keyword: English words from the name or category. Empty lists everything.
    """
    products = get_published_products()
    for word in keyword.strip()[:MAX_KEYWORD_LENGTH].split():
        products = products.filter(Q(name__icontains=word) | Q(category__icontains=word))
    columns = ["id", "name", "category", "price"]
    return Rows(
        columns, get_page(products.values_list(*columns), page, page_size), products.count()
    )


@tool(read_only=True)
def product_detail(product_id: int) -> dict[str, Any]:
    """Describe one product. Get its id from search_products."""
    product = get_published_product(product_id)
    return {
        "id": product.pk,
        "name": product.name,
        "category": product.category,
        "price": product.price,
        "description": strip_html(product.description)[:MAX_DESCRIPTION_LENGTH],
    }


@tool(read_only=True)
def product_stock(product_id: int) -> dict[str, Any]:
    """How many of a product can be bought, in all and for each variant (SKU)."""
    product = get_published_product(product_id)
    skus = list(product.skus.order_by("id"))
    return {
        "name": product.name,
        "available": sum(sku.available for sku in skus) if skus else product.available,
        "skus": [
            {"name": sku.name, "price": sku.price, "available": sku.available}
            for sku in skus[:MAX_SKUS]
        ],
        "sku_count": len(skus),
        "skus_truncated": len(skus) > MAX_SKUS,
    }


@tool(read_only=True)
def my_orders(caller: Caller, status: OrderStatus | None = None, page: int = 1) -> Rows:
    """List the shopper's own orders, newest first, 5 a page."""
    shopper = get_shopper(caller)
    orders = shopper.orders.select_related("sku__product").order_by("-placed_on", "-number")
    orders = orders.filter(status=status) if status else orders
    contact = mask_contact_details(shopper)
    rows = [
        [
            order.number,
            order.placed_on,
            format_order_item(order),
            order.amount,
            order.status,
            *contact.values(),
        ]
        for order in get_page(orders, page)
    ]
    return Rows(["order", "placed_on", "goods", "amount", "status", *contact], rows, orders.count())


@tool(read_only=True)
def my_account(caller: Caller) -> dict[str, Any]:
    """The shopper's own balance, points and delivery details."""
    shopper = get_shopper(caller)
    account = {"name": shopper.name, "balance": shopper.balance, "points": shopper.points}
    return account | mask_contact_details(shopper)


class Cancellation(Effect, frozen=True):
    order: str
    status: str
    goods: str
    refund: Decimal

    def card(self) -> Card:
        fields = {_("Goods"): self.goods, _("Refund to your balance"): f"{self.refund:.2f}"}
        return Card(title=_("Cancel order %s") % self.order, facts=fields)

    @transaction.atomic
    def commit(self, caller: Caller) -> str:
        # Two cancellations of one order can be waiting, or the order can ship before the approval.
        # The UPDATE matches only while the status is unchanged.
        shopper = get_shopper(caller)
        if not shopper.orders.filter(number=self.order, status=self.status).update(
            status="cancelled"
        ):
            raise ToolError(_("The order has changed since, so nothing was done. Check my_orders."))
        order = Order.objects.get(number=self.order)
        Sku.objects.filter(pk=order.sku_id).update(locked=F("locked") - order.quantity)
        Customer.objects.filter(pk=shopper.pk).update(balance=F("balance") + self.refund)
        return _("Order %s is cancelled.") % self.order


@tool()
def cancel_order(caller: Caller, order: str) -> Cancellation:
    """Cancel one of the shopper's orders that has not shipped. They will be asked to confirm.

    Args:
        order: Its number, from my_orders.
    """
    order_record = get_shopper(caller).orders.filter(number__iexact=order.strip()).first()
    # Another customer's order gets the same error, so order numbers cannot be enumerated.
    if order_record is None:
        raise Invalid(_("This shopper has no such order. Take the number from my_orders."))
    if order_record.status not in ("unpaid", "paid"):
        raise Invalid(_("That order has shipped or is already cancelled. Tell the shopper."))
    refund = order_record.amount if order_record.status == "paid" else Decimal(0)
    return Cancellation(
        order=order_record.number,
        status=order_record.status,
        goods=format_order_item(order_record),
        refund=refund,
    )


def get_shopper(caller: Caller) -> Customer:
    """Return the Customer identified by the user's `customer_id` attribute, or raise Denied.

    An administrator sets the attribute, or it comes from an external user's token.
    """
    customer_ids = get_user_attributes(caller.user).get("customer_id", ())
    if len(customer_ids) == 1 and (shopper := Customer.objects.filter(pk=customer_ids[0]).first()):
        return shopper
    raise Denied(_("This user has no account at the store. Do not call it again; tell them."))


def get_published_products() -> QuerySet[Product]:
    return Product.objects.filter(published=True, deleted=False).order_by("id")


def get_published_product(product_id: int) -> Product:
    if product := get_published_products().filter(pk=product_id).first():
        return product
    raise Invalid(_("There is no such product. Take an id from search_products."))


def get_page(queryset: QuerySet[Any, Any], page: int, size: int = MAX_PAGE_SIZE) -> list[Any]:
    """Return one page of queryset, clamping page and size to their valid ranges.

    Rejecting them would cost the assistant one of its three rounds (max_rounds).
    """
    page, size = max(1, min(page, MAX_PAGE)), max(1, min(size, MAX_PAGE_SIZE))
    return list(queryset[(page - 1) * size : page * size])


def strip_html(html: str) -> str:
    return " ".join(convert_html_to_text(html, display_links=False).split())


def format_order_item(order: Order) -> str:
    return f"{order.quantity} × {order.sku.product.name}, {order.sku.name}"


def mask_contact_details(shopper: Customer) -> dict[str, str]:
    phone = f"{shopper.phone[:3]}****{shopper.phone[-4:]}" if len(shopper.phone) > 10 else "****"
    return {"phone": phone, "address": f"{shopper.city} ****"}
