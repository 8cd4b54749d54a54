from typing import Any

from django.core.management import CommandError, CommandParser
from django.utils.translation import gettext as _

from agentplatform.core.event_loop import run_main
from agentplatform.evaluation.models import EvaluationCase, Outcome, Report
from agentplatform.evaluation.runner import (
    EvaluationRunner,
    create_report,
    list_configured_providers,
)
from agentplatform.evaluation.statistics import ReportStatistics, format_progress
from agentplatform.hosting.bootstrap import SiteCommand
from agentplatform.llm.client import close_clients, preload_sdk
from agentplatform.llm.models import ModelProvider


class Command(SiteCommand):
    help = "Run the evaluation cases against models. Effects are prepared but not committed."

    def add_arguments(self, parser: CommandParser) -> None:
        for option, help_text in [
            ("--model", "a configured model's name or id; repeat to compare"),
            ("--tag", "only cases with this tag; repeat to require several"),
            ("--case", "only the case with this name; repeat to select several"),
        ]:
            parser.add_argument(option, help=help_text, action="append", default=[])

    def handle(self, model: list[str], tag: list[str], case: list[str], **options: Any) -> None:
        providers, cases = list(map(find_provider, model or [""])), select_cases(tag, case)
        preload_sdk()  # Otherwise the first case's duration would include the SDK import.
        report_ids = []
        for provider in providers:
            self.write_output(provider.model)
            report = create_report(provider, len(cases), self.actor)
            run_main(self.run_evaluation(EvaluationRunner(report, provider, cases, self.actor)))
            report_ids.append(report.pk)
        for report in Report.objects.filter(pk__in=report_ids).order_by("id"):
            self.print_summary(report)

    async def run_evaluation(self, evaluation: EvaluationRunner) -> None:
        try:
            await evaluation.run(self.print_outcome)
        finally:
            await close_clients()

    def print_outcome(self, outcome: Outcome) -> None:
        self.write_output(f"  {outcome.get_verdict_display():8}{outcome.case}")
        for reason in outcome.reasons:
            self.write_output(f"{'':12}{reason}")

    def print_summary(self, report: Report) -> None:
        overall_stats = ReportStatistics(report.outcomes.all())
        row_format = "  {:16}{:>14}{:>13}{:>13}{:>16}{:>12}"
        self.write_output(f"\n{report}: {format_progress(report)}")
        headers = _("accuracy"), _("mean rounds"), _("mean tokens"), _("median seconds")
        self.write_output(row_format.format("", *headers, _("total cost")))
        for tag, stats in [(_("All cases"), overall_stats), *overall_stats.group_by_tag().items()]:
            self.write_output(
                row_format.format(
                    tag,
                    stats.accuracy,
                    stats.mean_rounds,
                    stats.mean_tokens,
                    stats.median_seconds,
                    stats.total_cost,
                )
            )


def find_provider(name: str) -> ModelProvider:
    providers = list_configured_providers()
    if not providers:
        raise CommandError(_("No model is connected yet. An administrator can connect one."))
    if not name and (default := ModelProvider.get_default()):
        return default
    matches = [provider for provider in providers if name in (provider.model, str(provider.pk))]
    if len(matches) != 1:
        names = (
            f"{provider.model} (id {provider.pk})" if provider.pk else provider.model
            for provider in providers
        )
        raise CommandError(_("--model must be the name or id of one of: %s") % ", ".join(names))
    return matches[0]


def select_cases(tags: list[str], names: list[str]) -> list[EvaluationCase]:
    cases = list(EvaluationCase.objects.select_related("user", "assistant"))
    if unknown_names := sorted(set(names) - {case.name for case in cases}):
        raise CommandError(_("There is no case named “%s”.") % unknown_names[0])
    cases = [
        case
        for case in cases
        if set(tags) <= set(case.tags.split()) and case.name in (names or [case.name])
    ]
    if not cases:
        raise CommandError(_("No evaluation cases match. Add cases in the admin."))
    return cases
