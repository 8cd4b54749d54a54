"""Creates a new site's first administrator through a signed link that `serve` prints."""

from datetime import timedelta

from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import Group, User
from django.core import signing
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _

from agentplatform.accounts.signals import administrators_role_created
from agentplatform.accounts.views.login import PASSWORD_BACKEND
from audit_app import recording
from audit_app.actions import Action, EntryPoint
from audit_app.recording import Actor
from tools_app.access.grants import APPROVE, grant_permissions
from tools_app.database.dependents import QUERY_TOOLS
from tools_app.models import Tool

ADMINISTRATORS_ROLE_NAME = "Administrators"
DEFAULT_TOOLS = [
    *QUERY_TOOLS,
    "search_knowledge",
    "read_file",
    "write_file",
    "export_result",
    "make_chart",
    "make_pdf",
    "send_email",
    "current_time",
    "calculate",
    "propose_plan",
]
LINK_LIFETIME = timedelta(days=1)
SALT = "first administrator"


def get_setup_path() -> str:
    return reverse("setup", args=[signing.dumps("", salt=SALT)])


def get_or_create_administrators_role(actor: Actor) -> Group:
    """Return the Administrators role, creating it with the grants needed to chat.

    The role can read no data until a table access rule allows it.
    """
    role, is_new = Group.objects.get_or_create(name=ADMINISTRATORS_ROLE_NAME)
    if is_new:
        administrators_role_created.send(Group, role=role, actor=actor)
        grant_permissions(role, Tool.objects.filter(name__in=DEFAULT_TOOLS), actor)
        grant_permissions(role, Tool.objects.filter(name="send_email"), actor, APPROVE)
    return role


class AdministratorForm(UserCreationForm):
    class Meta(UserCreationForm.Meta):
        fields = ("username", "email")  # Test emails and notifications go to this address.


def create_first_administrator(request: HttpRequest, token: str) -> HttpResponse:
    try:
        signing.loads(token, salt=SALT, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        raise Http404 from None
    form = AdministratorForm(request.POST or None)
    with transaction.atomic():
        if User.objects.exists():
            raise Http404
        if form.is_valid():
            form.instance.is_staff = form.instance.is_superuser = True
            user = form.save()
            actor = Actor.for_user(user, EntryPoint.WEB)
            recording.record_entry(Action.RECORD_ADDED, actor, user, details={"is_superuser": True})
            user.groups.add(get_or_create_administrators_role(actor))
            login(request, user, PASSWORD_BACKEND)
            return redirect("admin:index")  # The dashboard's checklist shows the next steps.
    context = {"form": form, "title": _("Create the administrator"), "action": _("Create")}
    return render(request, "accounts/form.html", context)
