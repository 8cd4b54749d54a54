from datetime import timedelta

from agentplatform.compliance import retention, unused_files
from agentplatform.core.tasks import periodic_task, shutdown_event
from audit_app import hash_chain

MAX_BLOCKS_PER_RUN = 20  # On a busy site, new entries would otherwise keep one run going.


@periodic_task(timedelta(seconds=5))
def seal_new_entries() -> None:
    for _block in range(MAX_BLOCKS_PER_RUN):
        if shutdown_event.is_set() or not hash_chain.seal_next_block():
            break


@periodic_task(timedelta(hours=1))
def prune_old_records() -> None:
    retention.prune_old_records()


@periodic_task(timedelta(hours=1))
def delete_unused_files() -> None:
    unused_files.delete_unused_files()
