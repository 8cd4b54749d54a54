"""Access control for data that has already been read.

Each object that stores data (a result, tool call, turn or email batch) records its provenance: the
permissions under which the data was read. Only a user who currently has those permissions, or
broader ones, can read the object.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils.translation import gettext_lazy

from tools_app.access.caller import DataPermission
from tools_app.access.grants import list_granted_objects
from tools_app.access.user_attributes import UserAttributes, get_user_attributes
from tools_app.models import Tool

Provenance = list[list[str]]

WITHHELD_MESSAGE = gettext_lazy(
    "This is withheld because your permissions no longer cover it. Ask again for fresh data."
)


type PermissionChecker = Callable[[DataPermission], bool]


class OriginType(NamedTuple):
    """Checks the permissions whose `origin` has one prefix, such as "table"."""

    build_checker: Callable[[User], PermissionChecker]
    # Maps an origin's key to a query for the ids of all users who might have access to it.
    get_candidate_user_ids: Callable[[str], QuerySet[Any, Any]] | None = None


origin_types: dict[str, OriginType] = {}  # Keyed by prefix. Each app registers its own in ready().


def serialize_provenance(permissions: Iterable[Iterable[str]]) -> Provenance:
    return [list(permission) for permission in sorted(set(map(tuple, permissions)))]


class AccessChecker:
    """Checks provenance against one user's permissions. It caches, so create one per request."""

    def __init__(self, user: User) -> None:
        self.user = user
        self.checkers_by_prefix: dict[str, PermissionChecker] = {}
        # Cached because the turns of a conversation mostly repeat the same permissions.
        self.verified_permissions: set[tuple[str, ...]] = set()

    @cached_property
    def tool_names(self) -> set[str]:
        return {tool.name for tool in list_granted_objects(Tool, self.user)}

    @cached_property
    def attributes(self) -> UserAttributes:
        return get_user_attributes(self.user)

    def can_read(self, provenance: Provenance) -> bool:
        for permission in set(map(tuple, provenance)) - self.verified_permissions:
            if not self.has_permission(DataPermission(*permission)):
                return False
            self.verified_permissions.add(permission)
        return True

    def has_permission(self, permission: DataPermission) -> bool:
        kind, _, key = permission.origin.partition(":")
        if kind == "tool":
            # For an HTTP tool, `column` and `row_filter` hold the name and value of a user
            # attribute that selected the data.
            attribute_values = (
                self.attributes.get(permission.column, ()) if permission.column else [""]
            )
            return key in self.tool_names and permission.row_filter in attribute_values
        if kind not in self.checkers_by_prefix:
            self.checkers_by_prefix[kind] = origin_types[kind].build_checker(self.user)
        return self.checkers_by_prefix[kind](permission)
