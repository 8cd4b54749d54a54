from django.db import migrations, models

import agentplatform.core.leases


class Migration(migrations.Migration):
    dependencies = [("workflows", "0002_rename_models")]

    # The stored times are in the past, so they read as expired leases.
    operations = [
        migrations.RenameField("workflowrun", "alive_at", "lease_expires_at"),
        migrations.AlterField(
            "workflowrun",
            "lease_expires_at",
            models.DateTimeField(default=agentplatform.core.leases.get_lease_expiry),
        ),
    ]
