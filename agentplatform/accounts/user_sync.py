"""Updates a user's fields, roles and attributes from an import file or from OIDC claims."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from django.contrib.auth.models import Group, User
from django.db import transaction

from agentplatform.accounts.staff_roles import sync_staff_status
from agentplatform.core.db.compiled_queries import insert_instance
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.access.user_attributes import query_attributes
from tools_app.models import Attribute

Changes = dict[str, tuple[Any, Any]]  # Maps a name to (old value, new value).


@dataclass
class Profile:
    """The target state of a user. Fields, roles and attributes that it omits are left unchanged."""

    fields: dict[str, Any] = field(default_factory=dict)
    roles: set[str] | None = None
    attributes: dict[str, set[str]] = field(default_factory=dict)

    def compute_changes(self, user: User) -> Changes:
        pairs = {name: (getattr(user, name), value) for name, value in self.fields.items()}
        if self.roles is not None:
            current_roles = user.groups.all() if user.pk else []
            pairs["roles"] = sorted(map(str, current_roles)), sorted(self.roles)
        current_attributes = defaultdict(list)
        for name, value in query_attributes(user.pk) if user.pk else ():
            current_attributes[name].append(value)
        for name, values in self.attributes.items():
            pairs[f"user.{name}"] = sorted(current_attributes[name]), sorted(values)
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    @transaction.atomic
    def apply_to_user(self, user: User, actor: Actor) -> None:
        """Create or update `user` and audit the changes. A new user gets an unusable password."""
        changes, is_new = self.compute_changes(user), user.pk is None
        vars(user).update(self.fields)
        if is_new:
            user.set_unusable_password()
            user.save()
        elif changes:
            user.save(update_fields=list(self.fields))
        else:
            return
        if "roles" in changes:
            user.groups.set(Group.objects.filter(name__in=self.roles or ()))
            sync_staff_status(user)
        if not is_new:
            user.attributes.filter(name__in=self.attributes).delete()
        for name, values in self.attributes.items():
            for value in values:
                insert_instance(Attribute(user=user, name=name, value=value))
        action = Action.RECORD_ADDED if is_new else Action.RECORD_CHANGED
        recording.record_entry(action, actor, user, details=changes)
