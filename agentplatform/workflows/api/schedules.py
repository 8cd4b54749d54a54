import datetime
from typing import Any, Literal, Self
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field, model_validator
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.core.timezones import get_timezone_names
from agentplatform.workflows import runs, schedules, standing_approvals
from agentplatform.workflows.api.runs import RUN_RESPONSES, build_run_response
from agentplatform.workflows.audit_redaction import redact_values
from agentplatform.workflows.definitions import ShortText, WorkflowDefinition
from agentplatform.workflows.models import Schedule, WorkflowRun
from audit_app import recording
from audit_app.actions import Action
from tools_app.api.utils import (
    ErrorResponse,
    get_entry_point,
    get_request_principal,
    get_request_user,
    parse_body,
)
from tools_app.api.views import get_request_caller
from tools_app.exceptions import Invalid
from tools_app.execution import approvals

MAX_SCHEDULES_PER_USER = 50
NO_CONTENT_RESPONSES = {204: None} | dict.fromkeys([400, 403, 404, 409], ErrorResponse)


class TimingSchema(BaseModel, from_attributes=True):
    every: Literal["day", "week", "month"]
    day: int = Field(1, ge=1, le=31, description="Day of the month or week (Monday is 1).")
    time: datetime.time
    zone: str = Field(examples=["Asia/Shanghai"])

    @model_validator(mode="after")
    def validate_timing(self) -> Self:
        if self.zone not in get_timezone_names() or self.time.tzinfo:
            raise ValueError("zone must be a name such as Asia/Shanghai; time must have no offset")
        if self.every == "week" and self.day > 7:
            raise ValueError("day must be from 1 to 7 for a weekly schedule")
        return self


class ScheduleSummarySchema(TimingSchema):
    title: str


class ScheduleCreateRequest(TimingSchema):
    workflow: ShortText
    values: dict[str, Any] = {}


class ScheduleSchema(ScheduleCreateRequest):
    id: UUID
    title: str
    owner: str
    is_own: bool
    version: int
    latest_version: int
    next_at: datetime.datetime | None = Field(description="Null while the schedule is stopped.")
    problem: str | None
    approvers: list[str] = Field(description="Usernames of the users with a standing approval.")


class ScheduleListResponse(BaseModel):
    results: list[ScheduleSchema]


class ScheduleUpdateRequest(BaseModel):
    on: bool | None = None
    accept_latest: bool = False


class StandingApprovalRequest(BaseModel):
    limit: int = Field(ge=0, le=100_000, description="Maximum number of recipients per run.")


def serialize_schedule(schedule: Schedule, request: Request) -> ScheduleSchema:
    return ScheduleSchema(
        **TimingSchema.model_validate(schedule).model_dump(),
        id=schedule.pk,
        workflow=schedule.workflow.name,
        title=schedule.workflow.title,
        owner=schedule.owner.username,
        is_own=schedule.owner_id == request.user.pk,
        values=schedule.values,
        version=schedule.version.number,
        latest_version=schedule.workflow.version.number,
        next_at=schedule.next_at,
        problem=schedule.problem or None,
        approvers=sorted({approval.approver.username for approval in schedule.approvals.all()}),
    )


def get_user_schedule(request: Request, schedule_id: UUID) -> Schedule:
    return Schedule.objects.get(pk=schedule_id, owner=get_request_user(request))


def get_visible_schedules(request: Request) -> Any:
    user = get_request_user(request)
    return Schedule.objects.filter(Q(owner=user) | Q(approvals__approver=user)).distinct()


class ScheduleListView(APIView):
    @extend_schema(responses=ScheduleListResponse)
    def get(self, request: Request) -> Response:
        """List the schedules that the current user owns or has given a standing approval."""
        queryset = get_visible_schedules(request).select_related(
            "owner", "version", "workflow__published"
        )
        queryset = queryset.prefetch_related("approvals__approver").order_by(
            "workflow__title", "time"
        )
        return Response(
            ScheduleListResponse(
                results=[serialize_schedule(schedule, request) for schedule in queryset]
            )
        )

    @extend_schema(
        request=ScheduleCreateRequest,
        responses={200: ScheduleSchema, 400: ErrorResponse, 404: ErrorResponse},
    )
    @transaction.atomic
    def post(self, request: Request) -> Response:
        """Schedule the workflow's published version to run as the current user."""
        body, caller = parse_body(request, ScheduleCreateRequest), get_request_caller(request)
        workflow = runs.get_usable_workflows(caller.user).get(name=body.workflow)
        if Schedule.objects.filter(owner=caller.user).count() >= MAX_SCHEDULES_PER_USER:
            raise Invalid(_("You have %d schedules. Delete one first.") % MAX_SCHEDULES_PER_USER)
        definition = WorkflowDefinition.model_validate(workflow.version.content)
        schedule = Schedule(
            owner=caller.user,
            workflow=workflow,
            version=workflow.version,
            values=definition.resolve_values(body.values),
            **body.model_dump(include=set(TimingSchema.model_fields)),
        )
        schedule.next_at = schedule.get_next_run_time(timezone.now())
        schedule.save()
        redacted_values = redact_values(definition, schedule.values)
        recording.record_entry(
            Action.RECORD_ADDED, caller.actor, schedule, arguments=redacted_values
        )
        return Response(serialize_schedule(schedule, request))


class ScheduleDetailView(APIView):
    @extend_schema(request=ScheduleUpdateRequest, responses=NO_CONTENT_RESPONSES)
    def patch(self, request: Request, schedule_id: UUID) -> Response:
        """Enable or disable a schedule, or update it to its workflow's latest version."""
        body = parse_body(request, ScheduleUpdateRequest)
        schedule = get_user_schedule(request, schedule_id)
        if body.accept_latest:
            schedules.accept_latest_version(schedule, get_request_caller(request).actor)
        if body.on is not None:
            schedules.set_schedule_enabled(schedule, body.on, get_request_caller(request).actor)
        return Response(status=204)

    @extend_schema(responses=NO_CONTENT_RESPONSES)
    @transaction.atomic
    def delete(self, request: Request, schedule_id: UUID) -> Response:
        """Delete a schedule. Its runs are kept."""
        schedule = get_user_schedule(request, schedule_id)
        recording.record_entry(Action.RECORD_DELETED, get_request_caller(request).actor, schedule)
        schedule.delete()
        return Response(status=204)


@extend_schema(request=None, responses=RUN_RESPONSES)
@api_view(["POST"])
def run_schedule(request: Request, schedule_id: UUID) -> Response:
    """Run a schedule once, immediately. Standing approvals do not apply to this run."""
    if (
        run := schedules.start_scheduled_run(
            get_user_schedule(request, schedule_id), by_clock=False
        )
    ) is None:
        raise RequestRejectedError(_("You may no longer use this workflow."))
    return build_run_response(get_request_principal(request), run.pk)


@extend_schema(responses=NO_CONTENT_RESPONSES)
@api_view(["DELETE"])
@transaction.atomic
def revoke_standing_approvals(request: Request, schedule_id: UUID) -> Response:
    """Revoke all of a schedule's standing approvals, as its owner or one of its approvers."""
    for approval in get_visible_schedules(request).get(pk=schedule_id).approvals.all():
        recording.record_entry(Action.RECORD_DELETED, get_request_caller(request).actor, approval)
        approval.delete()
    return Response(status=204)


class StandingApprovalView(APIView):
    @extend_schema(responses={200: ScheduleSummarySchema, 404: ErrorResponse})
    def get(self, request: Request, call_id: UUID) -> Response:
        """Get the title and timing of the schedule that made a tool call, for its approver."""
        call = approvals.get_visible_call(get_request_principal(request), call_id)
        run = WorkflowRun.objects.filter(trace_id=call.trace_id, schedule__isnull=False).first()
        if run is None:
            raise Schedule.DoesNotExist
        timing = TimingSchema.model_validate(run.schedule).model_dump()
        return Response(ScheduleSummarySchema(title=run.title, **timing))

    @extend_schema(request=StandingApprovalRequest, responses=NO_CONTENT_RESPONSES)
    def post(self, request: Request, call_id: UUID) -> Response:
        """Approve a schedule's waiting tool call, and matching calls in its later runs."""
        principal, entry_point = get_request_principal(request), get_entry_point(request)
        standing_approvals.create_standing_approval(
            principal, entry_point, call_id, parse_body(request, StandingApprovalRequest).limit
        )
        approvals.approve_tool_call(call_id, principal, entry_point)
        return Response(status=204)
