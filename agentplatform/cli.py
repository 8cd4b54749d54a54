import gc
import os
import sys

import django
from django.core.management import execute_from_command_line

# Far above Python's default, so that reference counting frees most of a turn's objects before a
# garbage collection runs.
GC_THRESHOLD = 20_000


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentplatform.settings"
    # Imports allocate only long-lived objects. With the garbage collector enabled, scanning them
    # takes 40% of a command's run time.
    gc.disable()
    django.setup()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    gc.enable()
    execute_from_command_line(sys.argv)
