"""User attributes that access rules can refer to. Only administrators can change them."""

from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import QuerySet

from agentplatform.core.db.compiled_queries import CompiledQuery
from tools_app.models import Attribute

UserAttributes = dict[str, tuple[str, ...]]


@CompiledQuery
def query_attributes(user_id: Any) -> QuerySet[Attribute, tuple[str, str]]:
    return Attribute.objects.filter(user=user_id).values_list("name", "value")


def get_user_attributes(user: User) -> UserAttributes:
    account_fields = {"id": str(user.pk), "username": user.username, "email": user.email}
    attributes: UserAttributes = {name: (value,) for name, value in account_fields.items() if value}
    for name, value in query_attributes(user.pk):
        attributes[name] = (*attributes.get(name, ()), value)
    return attributes


def get_user_timezone(attributes: UserAttributes) -> ZoneInfo:
    return ZoneInfo(attributes.get("timezone", (settings.TIME_ZONE,))[0])
