from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from tools_app.api.views import get_request_caller
from tools_app.database.policy import UserDataPolicy
from tools_app.database.question_notes import SQL_TOOL_NAME
from tools_app.execution.catalog import list_granted_tools
from tools_app.json_values import sanitize_text
from tools_app.knowledge.verified_queries import list_examples, search_examples


class VerifiedQuerySchema(BaseModel):
    question: str
    notes: str
    source: str
    sql: str
    parameters: dict[str, int | float | str] = Field(description="Each one's usual value.")


class VerifiedQueryListResponse(BaseModel):
    results: list[VerifiedQuerySchema]


@extend_schema(responses=VerifiedQueryListResponse, parameters=[OpenApiParameter("q", str)])
@api_view(["GET"])
def list_verified_queries(request: Request) -> Response:
    """List the verified queries that the current user may run, or the three nearest to `q`.

    To run one, pass its `source`, `sql` and `parameters` to the tool `run_sql`.
    """
    caller, examples = get_request_caller(request), []
    if list_granted_tools(caller, name=SQL_TOOL_NAME):
        data_policy = UserDataPolicy(caller.user)
        if question := sanitize_text(request.GET.get("q", "")):
            examples = search_examples(data_policy, question)
        else:
            examples = [item for item in list_examples(data_policy) if item.can_run(data_policy)]
    results = [
        {"question": item.question, "notes": item.notes, "sql": item.sql}
        | {"source": item.source.name, "parameters": item.defaults}
        for item in examples
    ]
    return Response(VerifiedQueryListResponse.model_validate({"results": results}))
