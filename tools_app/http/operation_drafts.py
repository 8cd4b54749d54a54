"""Create operations from drafts: plain dictionaries from a preset or an OpenAPI file."""

from functools import cache
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
lazy import yaml

from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor
from tools_app.definitions.providers import validate_new_name
from tools_app.http.models import Argument, ArgumentSource, Connection, Operation

Draft = dict[str, Any]  # Operation field values; "arguments" lists each argument's field values.


@cache
def load_presets() -> dict[str, dict[str, Any]]:
    files = sorted(Path(__file__).with_name("presets").glob("*.yaml"))
    return {file.stem: yaml.safe_load(file.read_text("utf-8")) for file in files}


@transaction.atomic
def add_operation(connection: Connection, draft: Draft, actor: Actor) -> Operation:
    """Validate `draft` and save it as an operation with arguments, or raise `ValidationError`."""
    fields = {name: value for name, value in draft.items() if name != "arguments"}
    operation = Operation(
        connection=connection, **fields | {"name": find_unused_name(draft["name"])}
    )
    operation.full_clean(exclude=["tool"])
    arguments = [Argument(**argument_fields) for argument_fields in draft.get("arguments", [])]
    for argument in arguments:
        # A preset leaves site-specific fixed values blank, so skip their validation.
        # build_argument_values() fails each call until an administrator sets them.
        if argument.value or argument.source != ArgumentSource.FIXED:
            argument.full_clean(exclude=["operation"])
    operation.validate_arguments(arguments)
    operation.save()
    for argument in arguments:
        argument.operation = operation
        argument.save()
    operation.add_path_arguments()
    details = {"request": f"{operation.method} {operation.path}", "connection": connection.name}
    recording.record_entry(Action.RECORD_ADDED, actor, operation, details=details)
    return operation


def find_unused_name(requested_name: str) -> str:
    for name in (requested_name, *(f"{requested_name[:60]}_{number}" for number in range(2, 100))):
        try:
            validate_new_name(name)
        except ValidationError:
            continue
        return name
    return requested_name
