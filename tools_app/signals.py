from django.dispatch import Signal

# Sent after commit when a call that required approval reaches a final status. Arguments: call.
call_finalized = Signal()
tools_discovered = Signal()  # Arguments: tools (the created Tool rows).
