from django.dispatch import Signal

site_prepared = Signal()  # Sent by each command, once the database is migrated and checked.
site_restored = Signal()  # Sent once, by the first command after a backup is restored.
