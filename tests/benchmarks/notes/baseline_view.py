"""A minimal DRF view that runs SQL. It is routed only when BENCHMARK_BARE_VIEW is set."""

import sqlite3
import threading

from rest_framework.decorators import api_view
from rest_framework.response import Response

from agentplatform.demo.seed import sales_data

thread_state = threading.local()


@api_view(["POST"])
def run_baseline_query(request):
    if not hasattr(thread_state, "database"):
        thread_state.database = sqlite3.connect(
            f"file:{sales_data.get_database_path()}?mode=ro", uri=True
        )
    rows, [[total]] = (
        thread_state.database.execute(sql).fetchall() for sql in request.data["statements"]
    )
    return Response({"result": {"rows": rows, "total": total}})
