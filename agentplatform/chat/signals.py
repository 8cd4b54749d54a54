from django.dispatch import Signal

turn_paused = Signal()  # Sent when a turn starts to wait for approval. Arguments: turn.
