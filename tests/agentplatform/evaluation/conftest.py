import asyncio

import pytest
from daphne.server import twisted_loop

from agentplatform.evaluation.models import EvaluationCase
from agentplatform.evaluation.runner import EvaluationRunner, create_report
from agentplatform.llm.models import ModelProvider
from tests.conftest import SYSTEM


def make_runner(case, provider=None, actor=SYSTEM):
    provider = provider or ModelProvider.get_default()
    return EvaluationRunner(create_report(provider, 1, actor), provider, [case], actor)


@pytest.fixture
def evaluate_case(example, model):
    """Return a function that runs one case against a scripted model and returns its Outcome."""

    def run_case(case, *script, provider=None, actor=SYSTEM):
        case = EvaluationCase.objects.get(name=case) if isinstance(case, str) else case
        model.set_script(*script)
        evaluation = make_runner(case, provider, actor)
        asyncio.run_coroutine_threadsafe(evaluation.run(), twisted_loop).result(60)
        return evaluation.report.outcomes.get()

    return run_case
