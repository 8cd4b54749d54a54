from django.dispatch import Signal

run_changed = Signal()  # Sent after commit when a run pauses or ends. Arguments: run, call.
