from datetime import timedelta

from agentplatform.core.tasks import periodic_task
from agentplatform.demo.seed import sales_data


@periodic_task(timedelta(minutes=1), is_per_process=True)
def refresh_sales_data() -> None:
    if sales_data.is_database_stale():
        sales_data.write_database()
