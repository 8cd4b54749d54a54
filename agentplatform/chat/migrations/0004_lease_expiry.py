from django.db import migrations, models

import agentplatform.core.leases


class Migration(migrations.Migration):
    dependencies = [("chat", "0003_labels")]

    # The stored times are in the past, so they read as expired leases.
    operations = [
        migrations.RenameField("turn", "alive_at", "lease_expires_at"),
        migrations.AlterField(
            "turn",
            "lease_expires_at",
            models.DateTimeField(default=agentplatform.core.leases.get_lease_expiry),
        ),
    ]
