from tests.benchmarks import baselines
from tools_app.kit import tool

# Read-only, so that the measured turn does not pause for approval.
for function in (
    baselines.save_note,
    baselines.list_tables,
    baselines.search_documents,
    baselines.create_task,
):
    tool(name=f"bench_{function.__name__}", read_only=True)(function)
