import pytest
from playwright.sync_api import expect

from agentplatform.chat import first_token_wait
from tests.browser.conftest import save_screenshot
from tests.support.model import make_text_reply


@pytest.fixture(autouse=True)
def short_report_interval(monkeypatch):
    monkeypatch.setattr(first_token_wait, "REPORT_INTERVAL_SECONDS", 0.2)


def test_wait_indicator_survives_reload_until_stop(example, open_page, model):
    model.set_script(make_text_reply("Too late."), first_token_s=120)
    page = open_page(example, "sales_east")
    page.locator("#suggestions button").first.click()
    indicator = page.locator(".model-wait")
    expect(indicator).to_be_visible()
    expect(indicator).to_contain_text("The model is still reading your request. 0:")
    page.reload()
    expect(indicator).to_be_visible()
    save_screenshot(page, "model-wait")
    page.click("#stop")
    expect(indicator).to_be_hidden()


def test_first_token_hides_the_wait_indicator(example, open_page, model):
    model.set_script(make_text_reply("word " * 600, chunks=600), first_token_s=1, chunk_s=0.2)
    page = open_page(example, "sales_east")
    page.locator("#suggestions button").first.click()
    expect(page.locator(".text")).to_contain_text("word")
    expect(page.locator(".model-wait time")).to_contain_text(":")  # The indicator was shown.
    expect(page.locator(".model-wait")).to_be_hidden()
    page.click("#stop")
