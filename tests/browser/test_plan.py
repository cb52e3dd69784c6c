"""The Plan tab, and the check of a plan in Simulate."""

import re
from pathlib import Path

from browser.actions import (
    OWN_PRICE,
    click,
    command,
    control,
    figure,
    headline,
    type_in,
    upload,
)
from playwright.sync_api import expect
from web.explorers import SMALL, printed_by

TP = "Devices per stage (tp)"


def check(page, plan):
    page.get_by_role("button", name=re.compile(f"^Check in Simulate: {plan}")).first.click()
    expect(page.get_by_role("link", name="Simulate")).to_have_attribute("aria-current", "page")
    expect(figure(page, "Completed")).to_be_visible()


def test_one_click_checks_a_plan_and_nothing_is_carried_back(page, visit):
    Path("chip.toml").write_text('base = "l40s"')
    visit(**SMALL, view="plan", rate=12, output_tokens=8, ttft_ms=400, requests=200, disaggregation=False)
    upload(page, "a hardware file", "chip.toml")
    click(page, "Find plans")
    expect(page.locator(".figures")).to_be_visible()
    asked, found = command(page).text_content(), headline(page).text_content()
    best = printed_by(f"{asked} --workers 1")["plans"][0]
    assert best["devices"] > 1

    check(page, "#1")
    replayed = printed_by(command(page).text_content())
    assert (replayed["devices"], replayed["usd_per_hour"]) == (best["devices"], best["usd_per_hour"])
    expect(control(page, "Replicas")).to_have_value(str(best["pools"][0]["replicas"]))
    expect(control(page, "Hardware").locator(":checked")).to_have_text("chip.toml")

    type_in(page, TP, "4")
    page.reload()
    click(page, "Back to the plans", "link")
    expect(command(page)).to_have_text(asked)
    expect(headline(page)).to_have_text(found)
    expect(control(page, TP)).to_have_value("")
    expect(page.get_by_text("The scenario has changed")).to_have_count(0)


def test_a_mixed_fleet_is_checked_too(page, visit):
    Path("chip.toml").write_text('base = "l40s"')
    scarce = {"available": ["h100-sxm=1", "chip.toml=3"], "disaggregation": False, "tp": 1, "pp": 1}
    visit(**SMALL, view="plan", rate=45, output_tokens=8, ttft_ms=600, requests=200, **scarce)
    upload(page, "another device", "chip.toml")
    click(page, "Find plans")
    expect(page.locator(".figures")).to_be_visible()
    check(page, ".* mixed")
    expect(headline(page)).to_contain_text(re.compile(r"x h100-sxm and \d x chip|x chip and 1 x h100-sxm"))
    expect(control(page, "Hardware")).to_be_hidden()

    with page.expect_download() as download:
        click(page, "Download fleet.toml", "link")
    download.value.save_as("fleet.toml")
    assert {pool["hardware"] for pool in printed_by(command(page).text_content())["pools"]} == {
        "h100-sxm",
        "chip",
    }


def test_a_sharding_from_another_tab_does_not_pin_the_search(page, visit):
    visit(**SMALL, view="simulate")
    type_in(page, TP, "4")
    click(page, "Plan", "link")
    expect(control(page, TP)).to_have_value("")
    type_in(page, TP, "2")
    for tab, value in (("Estimate", "4"), ("Plan", "2")):
        click(page, tab, "link")
        expect(control(page, TP)).to_have_value(value)


def test_each_searched_device_has_its_own_price(page, visit):
    visit(
        model="llama-3.1-8b", hardware="l40s", view="plan", rate=1, output_tokens=8, requests=50, tp=1, pp=1
    )
    type_in(page, OWN_PRICE, "50")
    control(page, "Also search").select_option("b200")
    list_price = printed_by("tokenroof estimate llama-3.1-8b --hardware b200")["usd_per_hour"]
    click(page, "Find plans")
    expect(headline(page)).to_contain_text("1 x b200")
    expect(figure(page, "Per hour")).to_have_text(f"${list_price:.2f}")
    expect(command(page)).to_contain_text("--price l40s=50")

    click(page, "What if", "link")
    expect(page.get_by_text("Left out, since it would change every device")).to_contain_text("50")
