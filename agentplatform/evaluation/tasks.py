from agentplatform.core.tasks import Queue, task
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.evaluation.models import EvaluationCase, Report
from agentplatform.evaluation.runner import EvaluationRunner, list_configured_providers
from audit_app.actions import EntryPoint
from audit_app.recording import Actor


@task(Queue("evaluations", poll_seconds=5))
async def run_evaluation(report_id: int, provider_id: int | None, case_ids: list[int]) -> None:
    """Fill the report. `provider_id` is None for the model that the environment configures."""
    if runner := await run_in_database_thread(load_runner, report_id, provider_id, case_ids):
        await runner.run()


def load_runner(
    report_id: int, provider_id: int | None, case_ids: list[int]
) -> EvaluationRunner | None:
    """Return None if the report, its user or the model was deleted while the task was queued."""
    report = Report.objects.select_related("started_by").filter(pk=report_id).first()
    provider = next((p for p in list_configured_providers() if p.pk == provider_id), None)
    if not (report and report.started_by and provider):
        return None
    cases_by_id = EvaluationCase.objects.select_related("user", "assistant").in_bulk(case_ids)
    cases = [cases_by_id[case_id] for case_id in case_ids if case_id in cases_by_id]
    actor = Actor.for_user(report.started_by, EntryPoint.ADMIN)
    return EvaluationRunner(report, provider, cases, actor)
