from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import models
from django.utils.translation import gettext

from tools_app.exceptions import ToolError
from tools_app.fields import HasSecret


class DemoObject(HasSecret):
    """An object that the demo created and may delete. For a user, `secret` is the password."""

    audit_type = "demo.belonging"

    model = models.CharField(max_length=100)
    record_id = models.BigIntegerField()
    password_hash = models.CharField(max_length=128, blank=True)  # Detects a password change.

    class Meta:
        db_table = "demo_belonging"
        default_permissions = ()
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.model} {self.record_id}"

    def get_object(self) -> Any:
        return apps.get_model(self.model).objects.filter(pk=self.record_id).first()


# The models below simulate the company's own systems. They are empty until the demo is loaded.


class Record(models.Model):
    class Meta:
        abstract = True
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} {self.pk}"


class Stocked(Record):
    price = models.DecimalField(max_digits=10, decimal_places=2)
    stock = models.PositiveIntegerField(default=0)
    locked = models.PositiveIntegerField(default=0)  # Reserved for unshipped orders.

    class Meta(Record.Meta):
        abstract = True

    @property
    def available(self) -> int:
        return max(self.stock - self.locked, 0)


class Product(Stocked):
    audit_type = "demo.product"

    name = models.CharField(max_length=100)
    category = models.CharField(max_length=50)
    description = models.TextField()  # HTML from the store's editor.
    cost = models.DecimalField(max_digits=10, decimal_places=2)
    supplier = models.CharField(max_length=100)
    published = models.BooleanField(default=True)
    deleted = models.BooleanField(default=False)


class Sku(Stocked):
    audit_type = "demo.sku"

    product = models.ForeignKey(Product, models.CASCADE, related_name="skus")
    name = models.CharField(max_length=100)


class Customer(Record):
    audit_type = "demo.customer"

    id = models.CharField(primary_key=True, max_length=20)
    name = models.CharField(max_length=100)
    phone = models.CharField(max_length=20)
    city = models.CharField(max_length=50)
    street = models.CharField(max_length=200)
    balance = models.DecimalField(max_digits=10, decimal_places=2)
    points = models.PositiveIntegerField()


class Order(Record):
    audit_type = "demo.order"

    number = models.CharField(primary_key=True, max_length=20)
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    sku = models.ForeignKey(Sku, models.CASCADE, related_name="+")
    quantity = models.PositiveIntegerField()
    amount = models.DecimalField(max_digits=10, decimal_places=2)
    status = models.CharField(max_length=10)
    placed_on = models.DateField()


class Employee(Record):
    audit_type = "demo.employee"

    user = models.OneToOneField(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+"
    )
    name = models.CharField(max_length=100)
    department = models.CharField(max_length=50)
    title = models.CharField(max_length=50)
    email = models.EmailField()
    extension = models.CharField(max_length=10)
    salary = models.PositiveIntegerField()
    annual_days_left = models.PositiveSmallIntegerField(default=10)


class Leave(Record):
    audit_type = "demo.leave"

    employee = models.ForeignKey(Employee, models.CASCADE, related_name="leaves")
    kind = models.CharField(max_length=10)
    first_day = models.DateField()
    last_day = models.DateField()
    reason = models.CharField(max_length=200, blank=True)


def create_demo_object[M: models.Model](model: type[M], **fields: Any) -> M:
    """Create an instance of model and register it as a DemoObject.

    The first item of fields is its natural key. Raise ToolError if an object with that key exists,
    so that the demo never adopts, and later deletes, the site's own data.
    """
    key_field, name = next(iter(fields.items()))
    if model._default_manager.filter(**{key_field: name}).exists():
        message = gettext(
            "This site already has “%s”. Try the example with another AGENTPLATFORM_DATA_DIR."
        )
        raise ToolError(message % name)
    record = model._default_manager.create(**fields)
    DemoObject.objects.create(model=model._meta.label, record_id=record.pk)
    return record
