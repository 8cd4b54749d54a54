from collections.abc import Callable
from datetime import datetime
from uuid import UUID

from drf_spectacular.utils import extend_schema
from pydantic import BaseModel
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.workflows import runner, runs
from agentplatform.workflows.definitions import WorkflowDefinition
from agentplatform.workflows.models import WorkflowRun
from tools_app.access.principal import Principal
from tools_app.access.provenance import WITHHELD_MESSAGE, AccessChecker
from tools_app.api.utils import (
    ErrorResponse,
    get_entry_point,
    get_request_principal,
    get_request_user,
    parse_body,
)
from tools_app.execution.serializers import ToolCallSchema, serialize_calls

MAX_LISTED_RUNS = 50


class RunSummarySchema(BaseModel, from_attributes=True):
    id: UUID
    title: str
    status: str
    created_at: datetime
    schedule_id: UUID | None


class RunSchema(RunSummarySchema):
    workflow: str | None
    error: str | None
    recipe: WorkflowDefinition
    calls: dict[str, ToolCallSchema | None]  # By step name; None for a skipped step.


class RunListResponse(BaseModel):
    results: list[RunSummarySchema]


RUN_RESPONSES = {200: RunSchema} | dict.fromkeys([400, 403, 404, 409], ErrorResponse)


def get_user_run(principal: Principal, run_id: UUID) -> WorkflowRun:
    run = WorkflowRun.objects.get(pk=run_id, user=principal.user)
    if not principal.is_within_scope(run.only_tools):
        raise WorkflowRun.DoesNotExist
    return run


def apply_run_action(
    request: Request, run_id: UUID, action: Callable[..., None], *args: object
) -> Response:
    principal = get_request_principal(request)
    action(principal.user, get_entry_point(request), get_user_run(principal, run_id).pk, *args)
    return build_run_response(principal, run_id)


def build_run_response(principal: Principal, run_id: UUID) -> Response:
    run, access_checker = get_user_run(principal, run_id), AccessChecker(principal.user)
    if not access_checker.can_read(run.provenance):
        raise RequestRejectedError(str(WITHHELD_MESSAGE))
    skipped = dict.fromkeys(name for name, call_id in run.calls.items() if call_id is None)
    calls = runner.get_step_calls(run)
    executed = dict(zip(calls, serialize_calls(list(calls.values()), access_checker), strict=True))
    return Response(
        RunSchema(
            **RunSummarySchema.model_validate(run).model_dump(),
            workflow=run.workflow.name if run.workflow else None,
            error=run.error or None,
            recipe=run.definition,
            calls=skipped | executed,
        )
    )


@extend_schema(responses=RunListResponse, operation_id="runs_list")
@api_view(["GET"])
def list_runs(request: Request) -> Response:
    """List the current user's 50 most recent runs."""
    latest_runs = WorkflowRun.objects.filter(user=get_request_user(request)).order_by(
        "-created_at"
    )[:MAX_LISTED_RUNS]
    return Response(
        RunListResponse.model_validate(
            {"results": latest_runs.values(*RunSummarySchema.model_fields)}
        )
    )


@extend_schema(responses=RUN_RESPONSES)
@api_view(["GET"])
def get_run(request: Request, run_id: UUID) -> Response:
    """Get a run or proposed plan, with the tool calls of its steps."""
    return build_run_response(get_request_principal(request), run_id)


@extend_schema(request=WorkflowDefinition, responses=RUN_RESPONSES)
@api_view(["POST"])
def start_plan(request: Request, run_id: UUID) -> Response:
    """Start a proposed plan. A request body, if present, replaces the proposed steps."""
    edited_definition = parse_body(request, WorkflowDefinition) if request.data else None
    return apply_run_action(request, run_id, runs.start_plan, edited_definition)


@extend_schema(request=None, responses=RUN_RESPONSES)
@api_view(["POST"])
def resume_run(request: Request, run_id: UUID) -> Response:
    """Resume a failed or stopped run from its first unfinished step."""
    return apply_run_action(request, run_id, runs.resume_run)


@extend_schema(request=None, responses=RUN_RESPONSES)
@api_view(["POST"])
def stop_run(request: Request, run_id: UUID) -> Response:
    """Stop a run and cancel its tool calls that are waiting for approval."""
    return apply_run_action(request, run_id, runs.stop_run)
