"""The What if tab."""

from browser.actions import (
    TPOT,
    click,
    control,
    figure,
    headline,
)
from playwright.sync_api import expect


def test_a_missed_target_and_the_lack_of_a_break_even_are_said_at_the_top(page, visit):
    visit(
        model="llama-3.3-70b",
        hardware="h100-sxm",
        view="whatif",
        tpot_ms=2,
        concurrency=1,
        objective="energy",
    )
    control(page, "Technologies").select_option("hbf")
    click(page, "Compare before and after")
    expect(headline(page)).to_contain_text("it now fits; it misses 1 target")
    miss = page.get_by_text(
        f"misses a target: TPOT of 2 ms or less. It reaches {figure(page, TPOT).inner_text()}"
    )
    reason = page.get_by_text(
        "There is no break-even price: without the change the model cannot run on 1 device"
    )
    for each in (miss, reason):
        expect(each).to_be_in_viewport(ratio=1)
        assert each.bounding_box()["y"] < page.locator(".figures").bounding_box()["y"]

    page.get_by_role("button", name="Apply: Give each side its own sharding").click()
    expect(page.get_by_text("A token costs what it did at $")).to_be_visible()
    expect(reason).to_have_count(0)
