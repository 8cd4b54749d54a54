"""Compiled queries must write and read the same values as the ORM."""

from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import User
from django.core import checks
from django.db import IntegrityError, models, transaction
from django.db.models import CharField, Value
from django.db.models.expressions import RawSQL
from django.forms import model_to_dict
from django.test.utils import isolate_apps

from agentplatform.chat.models import Conversation, Step, Turn
from agentplatform.core.db import compiled_queries
from agentplatform.core.db.compiled_queries import CompiledQuery, build_instance, insert_instance
from agentplatform.llm.models import ModelProvider, Usage
from audit_app.models import AuditEntry
from tools_app.models import Result, ToolCall, ToolCallStatus

pytestmark = pytest.mark.postgres

TIMESTAMPS = [
    datetime(2026, 3, 1, 0, 30, tzinfo=ZoneInfo("Asia/Shanghai")),
    datetime(2026, 3, 1, 0, 0, 0, 120, tzinfo=UTC),
]


@pytest.mark.parametrize(
    "model", [ToolCall, Result, AuditEntry, Conversation, Turn, Step, Usage, ModelProvider]
)
def test_built_instance_has_model_defaults(model):
    actual, expected = vars(build_instance(model)), vars(model())
    assert actual.keys() == expected.keys()
    assert [type(actual[name]) for name in expected] == list(map(type, expected.values()))
    differing_names = {name for name in expected if actual[name] != expected[name]}
    assert all(name in ("_state", "id") or name.endswith("at") for name in differing_names)


def test_built_instances_share_no_defaults_and_reject_unknown_fields():
    build_instance(ToolCall).provenance.append("x")
    assert build_instance(ToolCall).provenance == []
    with pytest.raises(TypeError, match="colour"):
        build_instance(ToolCall, colour="red")


@pytest.mark.parametrize("timestamp", TIMESTAMPS)
def test_rows_round_trip_between_orm_and_compiled_queries(db, timestamp):
    user = User.objects.create(username="kim")
    fields = {
        "tool": "50%s ? 工具",
        "user": user,
        "status": ToolCallStatus.OK,
        "created_at": timestamp,
    }
    fields |= {"arguments": {"a": [None, 1.5, "%%"]}}
    compiled_call = insert_instance(build_instance(ToolCall, **fields))
    orm_call = ToolCall.objects.create(**fields)
    lookup = CompiledQuery(lambda pk, at: ToolCall.objects.filter(pk=pk, created_at=at))
    (loaded_call,) = lookup(orm_call.pk, timestamp)
    assert model_to_dict(loaded_call) == model_to_dict(orm_call)
    assert model_to_dict(
        ToolCall.objects.get(pk=compiled_call.pk, created_at=timestamp)
    ) == model_to_dict(compiled_call)

    tokens = {"prompt_tokens": 1, "completion_tokens": 2, "is_estimate": True}
    usage = insert_instance(build_instance(Usage, cost=Decimal(3) / 10**8, **tokens))
    assert Usage.objects.get(pk=usage.pk).cost == Decimal("0.00000003")


def test_percent_signs_in_sql_are_preserved(db):
    User.objects.create(username="kim")
    expressions = RawSQL("'%%s%%'", [], CharField()), Value("%s")
    query = CompiledQuery(lambda name: User.objects.filter(username=name).values_list(*expressions))
    assert query("kim") == [("%s%", "%s")]


def test_driver_error_is_raised_as_django_error(db):
    call = insert_instance(build_instance(ToolCall, user=User.objects.create(username="kim")))
    with pytest.raises(IntegrityError), transaction.atomic():
        insert_instance(call)


@isolate_apps("tools_app")
def test_system_check_reports_unsupported_field_type(monkeypatch):
    assert compiled_queries.check_writable_models() == []
    monkeypatch.setattr(compiled_queries, "writable_models", [])

    @compiled_queries.allow_compiled_writes
    class Invoice(models.Model):  # noqa: DJ008
        due_on = models.DateField()

        class Meta:
            app_label = "tools_app"

    (error,) = checks.run_checks(tags=[checks.Tags.models], databases=[])
    assert (error.id, error.obj.name) == ("agentplatform.E001", "due_on")
    assert "Invoice" in error.msg and "DateField" in error.msg


def test_undecorated_model_cannot_be_inserted():
    with pytest.raises(TypeError, match="allow_compiled_writes"):
        insert_instance(User(username="kim"))
