"""Formatted report statistics, shared by the evaluate command and the admin."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median

from django.utils import timezone
from django.utils.translation import gettext as _

from agentplatform.evaluation.models import Outcome, Report, Verdict

EMPTY_VALUE = "—"


class ReportStatistics:
    """Statistics over outcomes, excluding skipped cases, which do not measure the model."""

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        self.graded_outcomes = [
            outcome for outcome in outcomes if outcome.verdict != Verdict.SKIPPED
        ]

    @property
    def accuracy(self) -> str:
        passed_count = sum(outcome.verdict == Verdict.PASSED for outcome in self.graded_outcomes)
        total_count = len(self.graded_outcomes)
        return (
            f"{passed_count / total_count:.0%} ({passed_count}/{total_count})"
            if total_count
            else EMPTY_VALUE
        )

    @property
    def mean_rounds(self) -> str:
        return (
            f"{fmean(outcome.rounds for outcome in self.graded_outcomes):.1f}"
            if self.graded_outcomes
            else EMPTY_VALUE
        )

    @property
    def mean_tokens(self) -> str:
        prefix = "~" * any(outcome.is_estimate for outcome in self.graded_outcomes)
        return (
            f"{prefix}{fmean(outcome.tokens for outcome in self.graded_outcomes):,.0f}"
            if self.graded_outcomes
            else EMPTY_VALUE
        )

    @property
    def median_seconds(self) -> str:
        return (
            f"{median(outcome.seconds for outcome in self.graded_outcomes):.1f}"
            if self.graded_outcomes
            else EMPTY_VALUE
        )

    @property
    def total_cost(self) -> str:
        total = sum(outcome.cost for outcome in self.graded_outcomes)
        return f"{total:.4f}" if total else EMPTY_VALUE

    def group_by_tag(self) -> dict[str, ReportStatistics]:
        outcomes_by_tag = defaultdict(list)
        for outcome in self.graded_outcomes:
            for tag in set(outcome.tags.split()):
                outcomes_by_tag[tag].append(outcome)
        return {tag: ReportStatistics(outcomes_by_tag[tag]) for tag in sorted(outcomes_by_tag)}


def format_progress(report: Report) -> str:
    verdicts = [outcome.verdict for outcome in report.outcomes.all()]
    if report.deadline is None:
        skipped_count = verdicts.count(Verdict.SKIPPED)
        return _("Finished, %d skipped") % skipped_count if skipped_count else _("Finished")
    state = _("Running") if report.deadline > timezone.now() else _("Interrupted")
    return f"{state}: {len(verdicts)}/{report.case_count}"
