import logging
from datetime import timedelta

from agentplatform.core.tasks import isolate_failure, periodic_task
from tools_app.database.models import DataSource
from tools_app.database.schema_sync import refresh_column_types
from tools_app.exceptions import ToolError

logger = logging.getLogger(__name__)


@periodic_task(timedelta(minutes=1))
def refresh_outdated_types() -> None:
    """After an upgrade, read the column types that the previous release did not record."""
    for source in DataSource.objects.filter(has_outdated_types=True, enabled=True):
        with isolate_failure(source):
            try:
                refresh_column_types(source)
            except ToolError as error:
                logger.warning("Cannot read the column types of source %s: %s", source.name, error)
