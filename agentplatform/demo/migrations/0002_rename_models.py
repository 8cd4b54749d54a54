from django.db import migrations

from agentplatform.core.db.migration_operations import RENAME_DEPENDENCIES, rename_model

NEW_LABELS = {
    "database.Source": "database.DataSource",
    "evaluation.Case": "evaluation.EvaluationCase",
}


def update_stored_labels(apps, schema_editor):
    demo_objects = apps.get_model("demo", "DemoObject").objects
    for old_label, new_label in NEW_LABELS.items():
        demo_objects.filter(model=old_label).update(model=new_label)


class Migration(migrations.Migration):
    dependencies = [("demo", "0001_initial"), *RENAME_DEPENDENCIES]

    operations = [
        *rename_model("demo", "Belonging", "DemoObject"),
        migrations.RunPython(update_stored_labels),
    ]
