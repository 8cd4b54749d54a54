from django.dispatch import Signal

administrators_role_created = Signal()  # Arguments: role, actor.
