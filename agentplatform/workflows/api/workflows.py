from typing import Annotated, Any
from uuid import UUID

from django.db import transaction
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import AfterValidator, BaseModel, Field, RootModel
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from agentplatform.chat import conversations
from agentplatform.core.exceptions import ConflictError, RequestRejectedError
from agentplatform.workflows import runner, runs, workflow_builder
from agentplatform.workflows.api.runs import RUN_RESPONSES, build_run_response
from agentplatform.workflows.definitions import ParameterDefinition, WorkflowDefinition
from agentplatform.workflows.models import Workflow
from audit_app import recording
from audit_app.actions import Action
from tools_app.api.utils import ErrorResponse, get_request_principal, get_request_user, parse_body
from tools_app.api.views import get_request_caller
from tools_app.json_values import sanitize_text
from tools_app.knowledge.index import IndexEntry, get_search_index

MAX_SEARCH_RESULTS = 3


class WorkflowSchema(BaseModel):
    name: str
    title: str
    description: str
    parameters: list[ParameterDefinition]
    is_own: bool


class WorkflowListResponse(BaseModel):
    results: list[WorkflowSchema]


class WorkflowCreateRequest(WorkflowDefinition, str_strip_whitespace=True):
    title: Annotated[str, Field(min_length=1, max_length=100), AfterValidator(sanitize_text)]
    phrase: Annotated[str, Field(max_length=2000), AfterValidator(sanitize_text)] = ""


class WorkflowRunRequest(RootModel[dict[str, Any]]):
    pass


def serialize_workflow(workflow: Workflow, request: Request) -> WorkflowSchema:
    return WorkflowSchema(
        name=workflow.name,
        title=workflow.title,
        description=workflow.description,
        parameters=workflow.version.content["parameters"],
        is_own=workflow.owner_id == request.user.pk,
    )


def search_workflows(workflows: list[Workflow], query: str) -> list[Workflow]:
    entries = tuple(
        IndexEntry(
            position,
            workflow.title,
            f"{workflow.description} {workflow.phrases}",
            f"{workflow.title}: {workflow.description}",
        )
        for position, workflow in enumerate(workflows)
    )
    return [
        workflows[position]
        for position in get_search_index(entries).search_keys(query, MAX_SEARCH_RESULTS)
    ]


class WorkflowListView(APIView):
    @extend_schema(responses=WorkflowListResponse, parameters=[OpenApiParameter("q", str)])
    def get(self, request: Request) -> Response:
        """List the workflows that the current user may run, or the three best matches for `q`."""
        workflows = list(runs.get_usable_workflows(get_request_user(request)))
        if query := sanitize_text(request.GET.get("q", "")):
            workflows = search_workflows(workflows, query)
        return Response(
            WorkflowListResponse(
                results=[serialize_workflow(workflow, request) for workflow in workflows]
            )
        )

    @extend_schema(
        request=WorkflowCreateRequest, responses={200: WorkflowSchema, 400: ErrorResponse}
    )
    def post(self, request: Request) -> Response:
        """Save steps as a workflow owned by the current user."""
        body = parse_body(request, WorkflowCreateRequest)
        workflow = workflow_builder.save_workflow(
            get_request_caller(request), body.title, body.phrase, body
        )
        return Response(serialize_workflow(workflow, request))


@extend_schema(responses={204: None, 404: ErrorResponse, 409: ErrorResponse})
@api_view(["DELETE"])
@transaction.atomic
def delete_workflow(request: Request, name: str) -> Response:
    """Delete a workflow that the current user owns, and its schedules."""
    workflow = Workflow.objects.get(name=name, owner=get_request_user(request))
    if workflow.tool.grants.exists():
        raise ConflictError(
            _("Others have been granted this workflow, so only staff can delete it.")
        )
    recording.record_entry(Action.RECORD_DELETED, get_request_caller(request).actor, workflow)
    workflow.delete()
    return Response(status=204)


@extend_schema(request=WorkflowRunRequest, responses=RUN_RESPONSES)
@api_view(["POST"])
def run_workflow(request: Request, name: str) -> Response:
    """Start a workflow without calling a model. The request body holds the parameter values."""
    caller = get_request_caller(request)
    workflow = runs.get_usable_workflows(caller.user).get(name=name)
    if not caller.is_tool_in_scope(name):
        raise RequestRejectedError(_("This API key's scope does not include the tool %s.") % name)
    run = runs.create_run(
        caller, workflow, workflow.version, parse_body(request, WorkflowRunRequest).root
    )
    runner.launch_run(run)
    return build_run_response(get_request_principal(request), run.pk)


@extend_schema(
    responses={200: WorkflowDefinition, 400: ErrorResponse, 403: ErrorResponse, 404: ErrorResponse}
)
@api_view(["GET"])
def get_turn_steps(request: Request, turn_id: UUID) -> Response:
    """Get a turn's successful tool calls as steps that can be saved as a workflow."""
    turn = conversations.get_user_turn(get_request_principal(request), turn_id)
    return Response(workflow_builder.build_definition(turn))
