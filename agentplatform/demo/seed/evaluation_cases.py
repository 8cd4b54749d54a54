"""Seed data for the demo's evaluation cases."""

from pathlib import Path

import yaml
from django.contrib.auth.models import User

from agentplatform.chat.models import Assistant
from agentplatform.demo.models import create_demo_object
from agentplatform.evaluation.models import EvaluationCase

CASES_PATH = Path(__file__).with_name("assets") / "cases.yaml"


def create_evaluation_cases(users: dict[str, User], assistants: list[Assistant]) -> None:
    assistants_by_name = {assistant.name: assistant for assistant in assistants}
    for fields in yaml.safe_load(CASES_PATH.read_text(encoding="utf-8")):
        assistant = assistants_by_name[fields.pop("assistant", "back_office")]
        create_demo_object(
            EvaluationCase, **fields | {"user": users[fields["user"]], "assistant": assistant}
        )
