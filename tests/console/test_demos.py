"""A demo waits on a terminal, and a person decides in a console that was given no code."""

from playwright.sync_api import expect

from tests.console.conftest import button
from tests.console.test_command import console
from tests.examples.running import on_terminal


def deciding(browser, folder, press, **fields):
    def decide():
        with console("--store", folder / "waystate.db", "--role", "manager") as url, browser.new_context() as context:
            page = context.new_page()
            page.goto(url)
            page.locator("#asks a").first.click()
            for label, text in fields.items():
                page.get_by_label(label).fill(text)
            button(page, press).click()
            expect(page.locator("#done")).to_contain_text(f"Your decision was taken: {press}.")

    return decide


def test_the_chat_goes_on_after_an_approval_in_the_console(browser, tmp_path):
    cues = [("[y/N]", deciding(browser, tmp_path, "Approve")), ("you: ", lambda: "\x04")]
    demo = ("waystate", "demo", "chat", "--talk", "--delay", "0")
    code, screen = on_terminal(tmp_path, *demo, typed="Please refund order A-17\n", cues=cues)
    assert code == 0, screen
    assert "refunded" in screen.partition("[answered elsewhere]")[2].lower()


def test_the_support_agent_refunds_the_amount_that_was_typed_in_the_console(browser, tmp_path):
    cues = [("Type an amount", deciding(browser, tmp_path, "Approve", Amount="30"))]
    code, screen = on_terminal(tmp_path, "waystate", "demo", "support", typed="", cues=cues)
    assert code == 0, screen
    assert "Refunds: $30. Emails: 1." in screen.partition("[answered elsewhere]")[2]
