from django.db import migrations
from django.db.models import Value
from django.db.models.functions import Replace

from agentplatform.core.db.migration_operations import RENAME_DEPENDENCIES, rename_model

NEW_PATHS = {
    "/admin/mail/letter/": "/admin/mail/outboxmessage/",
    "/admin/audit_app/entry/": "/admin/audit_app/auditentry/",
}


def update_stored_paths(apps, schema_editor):
    notifications = apps.get_model("notices", "Notification").objects
    for old_path, new_path in NEW_PATHS.items():
        notifications.filter(path__startswith=old_path).update(
            path=Replace("path", Value(old_path), Value(new_path))
        )


class Migration(migrations.Migration):
    dependencies = [("notices", "0001_initial"), *RENAME_DEPENDENCIES]

    operations = [
        *rename_model("notices", "Notice", "Notification", has_many_to_many=True),
        migrations.RunPython(update_stored_paths),
    ]
