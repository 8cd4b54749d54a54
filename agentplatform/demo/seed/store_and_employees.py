"""Fictional seed data for the demo's store and employee directory."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from agentplatform.demo.models import Customer, Employee, Order, Product, Sku

SHOPPER_ID = "1001"
PIPE_SIZES = [f"DN{bore}" for bore in (10, 15, 20, 25, 32, 40, 50, 65, 80, 100, 125, 150)]
# (name, category, price, variants, description)
PRODUCTS = [
    ("Garden pump", "Pumps", 680, ["600 W", "900 W"], "Waters a garden from a well or a butt."),
    ("Sump pump", "Pumps", 920, ["Float switch", "Sensor"], "Keeps a cellar dry."),
    ("Booster pump", "Pumps", 1450, ["1 bar", "2 bar"], "Raises the pressure on upper floors."),
    ("Pond pump", "Pumps", 260, [], "Runs a small fountain, quietly."),
    ("Ball valve", "Valves", 45, PIPE_SIZES, "Shuts off a pipe with a quarter turn."),
    ("Check valve", "Valves", 60, PIPE_SIZES[:4], "Lets water flow one way only."),
    ("Pressure gauge", "Meters", 85, [], "Reads from 0 to 10 bar."),
    ("Flow meter", "Meters", 390, PIPE_SIZES[1:4], "Counts the litres that pass."),
    ("Filter cartridge", "Filters", 35, ["5 µm", "20 µm"], "Catches sand and rust."),
]
# (customer id, product name, quantity, status, age in days)
ORDERS = [
    (SHOPPER_ID, "Filter cartridge", 4, "delivered", 40),
    (SHOPPER_ID, "Flow meter", 1, "shipped", 4),
    (SHOPPER_ID, "Garden pump", 1, "paid", 1),
    (SHOPPER_ID, "Ball valve", 6, "unpaid", 0),
    ("1002", "Sump pump", 1, "paid", 2),
]
# (name, department, title, username)
EMPLOYEES = [
    ("Lin Tao (林涛)", "Sales", "Account manager, East China", "sales_east"),
    ("Gao Yan (高燕)", "Sales", "Account manager, South China", "sales_south"),
    ("Xu Hui (徐慧)", "Finance", "Accountant", "finance"),
    ("He Jun (何军)", "Management", "General manager", "manager"),
    ("Luo Bin (罗斌)", "IT", "System administrator", "admin"),
    ("Song Mei (宋梅)", "Personnel", "Personnel officer", "personnel"),
]


def create_store() -> None:
    for name, category, price, variants, description in PRODUCTS:
        product = create_product(name, category, price, description, stock=0 if variants else 25)
        Sku.objects.bulk_create(
            Sku(
                product=product,
                name=variant,
                price=price + index * (price // 5),
                stock=30 - 2 * index,
            )
            for index, variant in enumerate(variants)
        )
    create_product("Solar pump", "Pumps", 2100, "Not announced yet.", published=False)
    create_product("Hand pump", "Pumps", 150, "No longer made.", deleted=True)

    Customer(SHOPPER_ID, "Tang Li", "13800001001", "Hangzhou", "12 Example Road", 320, 1450).save()
    Customer("1002", "Feng Yu", "13800001002", "Chengdu", "7 Sample Street", 75, 90).save()
    for number, (customer_id, name, quantity, status, age_days) in enumerate(ORDERS, 5001):
        sku = Sku.objects.filter(product__name=name).earliest("id")
        Order.objects.create(
            number=f"S{number}",
            customer_id=customer_id,
            sku=sku,
            quantity=quantity,
            amount=quantity * sku.price,
            status=status,
            placed_on=timezone.localdate() - timedelta(days=age_days),
        )
        if status in ("unpaid", "paid"):
            sku.locked += quantity
            sku.save()


def create_product(
    name: str, category: str, price: int, description: str, **fields: int
) -> Product:
    return Product.objects.create(
        name=name,
        category=category,
        price=price,
        description=f"<h2>{name}</h2><p>{description}</p><p><b>Two years'</b> warranty.</p>",
        cost=price * 6 // 10,
        supplier="Example Castings",
        **fields,
    )


def create_employees(users: dict[str, User]) -> None:
    for index, (name, department, title, username) in enumerate(EMPLOYEES):
        Employee.objects.create(
            user=users.get(username),
            name=name,
            department=department,
            title=title,
            email=f"{username}@example.com",
            extension=str(801 + index),
            salary=12_000 + 1_500 * index,
        )


def delete_store_and_employees() -> None:
    for model in (Customer, Product, Employee):
        model.objects.all().delete()
