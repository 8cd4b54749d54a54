"""The default roles of a new site. None of them can change a grant, a role or a user."""

from django.contrib.auth.models import Group, Permission, User
from django.db import transaction
from django.db.models import Q

from audit_app.recording import Actor
from tools_app.access.grants import APPROVE, grant_permissions
from tools_app.models import Tool

APPROVERS_ROLE_NAME = "Approvers"
# Maps a role name to {app label: regular expression for permission codenames}.
STAFF_ROLE_PERMISSIONS = {
    "Template editors": {"templates_app": "(view|add|change|delete)_.*"},
    "Data stewards": {
        "database": "view_datasource|(view|change)_table|.*_verifiedquery",
        "chat": "view_turn",
    },
    APPROVERS_ROLE_NAME: {},
    "Auditors": {
        "audit_app": "(view|review|export)_.*",
        "auth": "view_(user|group)",
        "tools_app": "view_(tool|approvalrule|attribute)",
        "mail": "view_outboxmessage",
        "llm": "view_usage",
        "workflows": "view_(workflowrun|schedule)",
    },
}


@transaction.atomic
def create_staff_roles(actor: Actor) -> None:
    for name, patterns in STAFF_ROLE_PERMISSIONS.items():
        role, is_new = Group.objects.get_or_create(name=name)
        if not is_new:
            continue
        for app_label, pattern in patterns.items():
            lookups = {"content_type__app_label": app_label, "codename__regex": f"^({pattern})$"}
            role.permissions.add(*Permission.objects.filter(**lookups))
        if name == APPROVERS_ROLE_NAME:
            grant_permissions(role, Tool.objects.filter(name="send_email"), actor, APPROVE)


def sync_staff_status(user: User) -> None:
    """Set `is_staff` to whether `user` has any admin permission. Call this after a role change."""
    has_admin_permissions = (
        user.is_superuser
        or Permission.objects.filter(
            Q(
                pk__in=Group.permissions.through.objects.filter(group__user=user).values(
                    "permission"
                )
            )
            | Q(pk__in=user.user_permissions.values("pk"))
        ).exists()
    )
    if user.is_staff != has_admin_permissions:
        user.is_staff = has_admin_permissions
        user.save(update_fields=["is_staff"])
