import pytest

from agentplatform.chat.models import Turn
from agentplatform.evaluation.models import Report
from tests.browser.conftest import save_screenshot
from tests.support.model import REFERENCE_SCRIPT
from tests.support.prerequisites import wait_until


@pytest.mark.full
def test_rated_turn_is_added_as_evaluation_case_and_run(example, sales, model, open_page):
    model.set_script(*REFERENCE_SCRIPT)
    sales.send_message("Thank the best customers.")
    Turn.objects.update(rating=1)
    page = open_page(example, "admin", f"/admin/chat/turn/{Turn.objects.get().pk}/change/")
    page.get_by_role("link", name="Add as an evaluation case").click()
    assert "$RESULT" in page.input_value("[name=reference]")
    save_screenshot(page, "evaluation-case")
    page.click("[name=_save]")

    page.goto("/admin/evaluation/evaluationcase/?q=thank")
    page.check("#action-toggle")
    page.select_option("[name=action]", "run_evaluation")
    page.click("[name=index]")
    page.check("[name=models]")
    save_screenshot(page, "evaluation-start")
    page.click("[name=start]")
    page.wait_for_url("**/evaluation/report/")
    wait_until(lambda: Report.objects.filter(deadline=None).exists())
    page.reload()
    assert "67% (2/3)" in page.inner_text("#result_list")
    save_screenshot(page, "evaluation-reports")
    page.locator("#result_list").get_by_role("link", name="scripted").click()
    page.get_by_text("The model tried send_email, which is forbidden.").wait_for()
    save_screenshot(page, "evaluation-report")
