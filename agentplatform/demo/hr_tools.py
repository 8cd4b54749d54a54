"""The back office assistant's Python tools: employee search and leave requests."""

from datetime import date, timedelta
from typing import Annotated, Literal

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _
from pydantic import Field

from agentplatform.demo.models import Employee
from agentplatform.demo.tool_provider import tool
from tools_app.kit import Caller, Card, Denied, Effect, Invalid, Rows

MAX_EMPLOYEES = 20
MAX_LEAVE_DURATION = timedelta(days=60)
MAX_BACKDATING = timedelta(days=30)

LeaveKind = Literal["annual", "sick", "personal"]


@tool(read_only=True)
def find_employee(keyword: Annotated[str, Field(max_length=50)]) -> Rows:
    """Look up colleagues by name, department or title."""
    employees = Employee.objects.order_by("name")
    for word in keyword.split():
        employees = employees.filter(
            Q(name__icontains=word) | Q(department__icontains=word) | Q(title__icontains=word)
        )
    columns = ["name", "department", "title", "email", "extension"]
    return Rows(columns, list(employees.values_list(*columns)[:MAX_EMPLOYEES]), employees.count())


class LeaveRequest(Effect, frozen=True):
    kind: LeaveKind
    first_day: date
    last_day: date
    reason: str

    @property
    def working_days(self) -> int:
        offsets = range((self.last_day - self.first_day).days + 1)
        return sum((self.first_day + timedelta(days=offset)).weekday() < 5 for offset in offsets)

    def check_eligibility(self, employee: Employee) -> None:
        if employee.leaves.filter(first_day__lte=self.last_day, last_day__gte=self.first_day):
            raise Invalid(_("The user has already asked for leave on some of those days."))
        if self.kind == "annual" and self.working_days > employee.annual_days_left:
            raise Invalid(_("The user has too few days of annual leave left."))

    def card(self) -> Card:
        fields = {
            _("Kind"): self.kind,
            _("Days"): f"{self.first_day} – {self.last_day}",
            _("Working days"): str(self.working_days),
            _("Reason"): self.reason or "—",
        }
        return Card(title=_("Ask for leave"), facts=fields)

    @transaction.atomic
    def commit(self, caller: Caller) -> str:
        employee = Employee.objects.select_for_update().get(pk=get_employee(caller).pk)
        # Check again: another request may have been committed while this one waited for approval.
        self.check_eligibility(employee)
        leave = employee.leaves.create(**self.model_dump())
        if self.kind == "annual":
            employee.annual_days_left -= self.working_days
            employee.save()
        return _("Leave request %d is filed.") % leave.pk


@tool()
def request_leave(
    caller: Caller,
    first_day: date,
    last_day: date,
    kind: LeaveKind = "annual",
    reason: Annotated[str, Field(max_length=200)] = "",
) -> LeaveRequest:
    """File a leave request for the user."""
    if not timedelta() <= last_day - first_day < MAX_LEAVE_DURATION:
        raise Invalid(
            _("Leave runs from first_day to last_day, for up to %d days.") % MAX_LEAVE_DURATION.days
        )
    if first_day < timezone.localdate() - MAX_BACKDATING:
        raise Invalid(_("That is over %d days ago. Check the year.") % MAX_BACKDATING.days)
    request = LeaveRequest(kind=kind, first_day=first_day, last_day=last_day, reason=reason)
    if not request.working_days:
        raise Invalid(_("Those days are a weekend, which needs no leave."))
    request.check_eligibility(get_employee(caller))
    return request


def get_employee(caller: Caller) -> Employee:
    if employee := Employee.objects.filter(user=caller.user).first():
        return employee
    raise Denied(_("This user is not in the staff directory. Do not call it again; tell them."))
