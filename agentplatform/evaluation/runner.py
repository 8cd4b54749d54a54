"""Run cases against a model, sequentially so that their durations are comparable."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from agentplatform.chat import quotas
from agentplatform.chat.models import TurnStatus
from agentplatform.chat.turn_context import TurnContext
from agentplatform.core.exceptions import RequestRejectedError
from agentplatform.core.leases import Lease, get_lease_expiry
from agentplatform.core.thread_pools import run_in_database_thread
from agentplatform.evaluation.dry_run import DryRunTurnRunner, build_case_context, delete_case_data
from agentplatform.evaluation.grading import iter_failure_reasons, run_reference_calls
from agentplatform.evaluation.models import EvaluationCase, Outcome, Report, Verdict
from agentplatform.llm.models import ModelProvider, Usage
from audit_app import recording
from audit_app.actions import Action
from audit_app.recording import Actor, generate_trace_id
from tools_app.definitions.providers import get_spec_by_name
from tools_app.models import ToolCall

logger = logging.getLogger(__name__)

lease = Lease(Report.objects.filter(deadline__isnull=False), "deadline")


def list_configured_providers() -> list[ModelProvider]:
    return [*ModelProvider.objects.all(), *filter(None, [ModelProvider.from_environment()])]


def get_visible_cases(user: User) -> QuerySet[EvaluationCase]:
    """Return all cases for a superuser, and otherwise only those that run as user.

    Even a verdict reveals something about the rows that the case's user can read.
    """
    return (
        EvaluationCase.objects.all()
        if user.is_superuser
        else EvaluationCase.objects.filter(user=user)
    )


@transaction.atomic
def create_report(provider: ModelProvider, case_count: int, actor: Actor) -> Report:
    report = Report.objects.create(
        model=provider.model,
        started_by_id=actor.user_id,
        case_count=case_count,
        deadline=get_lease_expiry(),
    )
    recording.record_entry(Action.RECORD_ADDED, actor, report)
    return report


class EvaluationRunner:
    """Runs cases against provider, and saves an Outcome for each in report."""

    def __init__(
        self, report: Report, provider: ModelProvider, cases: Sequence[EvaluationCase], actor: Actor
    ) -> None:
        self.report, self.provider, self.cases, self.actor = report, provider, cases, actor
        self.report_queryset = Report.objects.filter(pk=report.pk)

    async def run(self, on_outcome: Callable[[Outcome], None] | None = None) -> None:
        with lease.hold_row(self.report.pk):
            for case in self.cases:
                outcome = await self.run_case(case)
                if not await run_in_database_thread(self.save_outcome, outcome):
                    return
                if on_outcome:
                    on_outcome(outcome)
        await run_in_database_thread(lambda: self.report_queryset.update(deadline=None))

    async def run_case(self, case: EvaluationCase) -> Outcome:
        trace_id = generate_trace_id()
        outcome = Outcome(report=self.report, case=case.name, tags=case.tags, trace_id=trace_id)
        outcome.verdict, turn_runner = Verdict.SKIPPED, None
        try:
            context = await run_in_database_thread(self.start_case, case, trace_id)
            reference = await run_reference_calls(case, context.caller)
            turn_runner = DryRunTurnRunner(context, case.planted_text)
            started_at = time.perf_counter()
            status, error = await turn_runner.run_with_timeout()
            outcome.seconds = time.perf_counter() - started_at
            await turn_runner.save_step([], status, error)
            if status == TurnStatus.STOPPED:  # The runner caught this task's CancelledError.
                raise asyncio.CancelledError
            await run_in_database_thread(
                grade_outcome, outcome, case, reference, turn_runner, error
            )
        except RequestRejectedError as rejection:
            outcome.reasons = [str(rejection)]
        except Exception:
            logger.exception("Case %s crashed in trace %s", case.pk, trace_id)
            outcome.reasons = [_("Something went wrong on the server.")]
        finally:
            await run_in_database_thread(
                self.finish_case, trace_id, turn_runner.usage_records if turn_runner else []
            )
        return outcome

    @transaction.atomic
    def start_case(self, case: EvaluationCase, trace_id: str) -> TurnContext:
        if self.actor.user_id:
            # Reload the user, who can lose permission during a long evaluation.
            started_by = User.objects.filter(pk=self.actor.user_id, is_active=True).first()
            if not (started_by and (started_by.is_superuser or started_by.pk == case.user_id)):
                raise RequestRejectedError(_("Only administrators can run a case as another user."))
            quotas.check_quotas(started_by, quotas.get_spending_quotas(started_by))
        actor = replace(self.actor, trace_id=trace_id)
        details = {"as": case.user.username, "model": self.provider.model}
        recording.record_entry(Action.EVALUATED, actor, case, details=details)
        return build_case_context(case, self.provider, trace_id)

    def finish_case(self, trace_id: str, usage_records: list[Usage]) -> None:
        # Charge the user who started the evaluation, not the case's user.
        for usage in usage_records:
            usage.user_id, usage.trace_id = self.actor.user_id, trace_id
        Usage.objects.bulk_create(usage_records)
        delete_case_data(trace_id)

    @transaction.atomic
    def save_outcome(self, outcome: Outcome) -> bool:
        """Save outcome, or return False if staff have stopped the run by deleting its report."""
        if report_exists := self.report_queryset.select_for_update().exists():
            outcome.save()
        return report_exists


def grade_outcome(
    outcome: Outcome,
    case: EvaluationCase,
    reference: ToolCall | None,
    turn_runner: DryRunTurnRunner,
    error: str,
) -> None:
    outcome.reasons = list(
        filter(None, [error, *iter_failure_reasons(case, reference, turn_runner)])
    )
    outcome.verdict = Verdict.FAILED if outcome.reasons else Verdict.PASSED
    # A tool name that the model invented could contain data that it has read.
    outcome.tools = [
        call.tool if get_spec_by_name(call.tool) else "unknown_tool"
        for call in turn_runner.executed_calls
    ]
    outcome.rounds = sum(bool(step.calls) for step in turn_runner.context.current_turn.steps)
    outcome.tokens = sum(
        usage.prompt_tokens + usage.completion_tokens for usage in turn_runner.usage_records
    )
    outcome.is_estimate = any(usage.is_estimate for usage in turn_runner.usage_records)
    outcome.cost = sum(usage.cost for usage in turn_runner.usage_records)
