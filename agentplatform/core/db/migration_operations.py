"""Migration operations that several apps share. Released migrations depend on their behaviour."""

from typing import Any

from django.db import migrations
from django.db.migrations.operations.base import Operation

RENAME_DEPENDENCIES = [
    ("auth", "0012_alter_user_first_name_max_length"),
    ("contenttypes", "0002_remove_content_type_name"),
]


def rename_model(
    app_label: str, old_name: str, new_name: str, *, has_many_to_many: bool = False
) -> list[Operation]:
    """Return operations that rename a model, and keep its table and its assigned permissions.

    With a bare RenameModel, Django would create new permissions, and roles would keep only the
    obsolete ones. It would also add a RunPython operation, which renders every model again.
    """
    old_model_name, new_model_name = old_name.lower(), new_name.lower()
    operations = [
        migrations.AlterModelTable(old_name, f"{app_label}_{old_model_name}"),
        migrations.RenameModel(old_name, new_name),
    ]
    return [
        migrations.SeparateDatabaseAndState(
            state_operations=operations,
            # The columns of a through table are named after its models.
            database_operations=operations if has_many_to_many else [],
        ),
        migrations.RunSQL(
            build_rename_statements(app_label, old_model_name, new_model_name),
            build_rename_statements(app_label, new_model_name, old_model_name),
        ),
    ]


def build_rename_statements(app_label: str, old_model_name: str, new_model_name: str) -> list[Any]:
    update_permission = (
        "UPDATE auth_permission SET codename = %s WHERE codename = %s AND content_type_id IN "
        "(SELECT id FROM django_content_type WHERE app_label = %s)"
    )
    return [
        (
            "UPDATE django_content_type SET model = %s WHERE model = %s AND app_label = %s",
            [new_model_name, old_model_name, app_label],
        ),
        *(
            (
                update_permission,
                [f"{action}_{new_model_name}", f"{action}_{old_model_name}", app_label],
            )
            for action in ("add", "change", "delete", "view")
        ),
    ]
