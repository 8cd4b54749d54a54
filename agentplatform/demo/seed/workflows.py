"""Seed data for the demo's workflows."""

from typing import Any

from agentplatform.demo.models import create_demo_object
from agentplatform.workflows.definitions import (
    ParameterDefinition,
    StepDefinition,
    WorkflowDefinition,
)
from agentplatform.workflows.models import Workflow
from audit_app.recording import Actor
from templates_app.versions import publish_version
from tools_app.models import Tool

MIN_COLLECTION_RATE = 80


def build_query_and_email_steps(
    query_arguments: dict[str, Any], email_arguments: dict[str, Any]
) -> list[StepDefinition]:
    return [
        StepDefinition.from_arguments("customers", "query_records", query_arguments),
        StepDefinition.from_arguments(
            "letters",
            "send_email",
            email_arguments | {"result": "$customers"},
            "$customers.rows > 0",
        ),
    ]


def create_workflow(actor: Actor, definition: WorkflowDefinition, **fields: str) -> Tool:
    workflow = create_demo_object(Workflow, **fields)
    workflow.restore_draft(definition.model_dump())
    publish_version(workflow, actor)
    return workflow.tool


def create_thank_you_workflow(actor: Actor) -> Tool:
    query = {
        "source": "sales",
        "table": "monthly_sales",
        "columns": ["name", "email", "sales", "collection_rate"],
        "filters": [
            {"column": "month", "op": "=", "value": "$month"},
            {"column": "region", "op": "=", "value": "$region"},
            {"column": "sales", "op": ">", "value": "$sales_over"},
            {"column": "collection_rate", "op": ">=", "value": MIN_COLLECTION_RATE},
        ],
        "order_by": ["collection_rate desc", "sales desc"],
    }
    parameters = [
        ParameterDefinition(name="month", label="Month", default="last_month"),
        ParameterDefinition(name="region", label="Region", default="East China"),
        ParameterDefinition(name="sales_over", label="Sales over", kind="number", default="500000"),
        ParameterDefinition(name="top", label="How many", kind="integer", default="3"),
    ]
    steps = build_query_and_email_steps(query, {"template": "thank_you", "first": "$top"})
    return create_workflow(
        actor,
        WorkflowDefinition(parameters=parameters, steps=steps),
        name="thank_top_customers",
        title="Thank the top customers",
        description="Send a thank-you letter and the manual to a region's top customers by "
        f"collection rate, if at least {MIN_COLLECTION_RATE}%.",
        phrases="按回款率排序，给销售额最高的客户发送感谢信并附上产品手册",
    )


def create_statements_workflow(actor: Actor) -> Tool:
    query = {"source": "sales", "table": "overdue_orders", "order_by": ["name", "due_on"]}
    return create_workflow(
        actor,
        WorkflowDefinition(steps=build_query_and_email_steps(query, {"template": "overdue"})),
        name="send_overdue_statements",
        title="Monthly overdue statements",
        description="Send each customer with overdue orders their own statement, as a PDF.",
        phrases="给逾期欠款的客户发送催款函和对账单",
    )
