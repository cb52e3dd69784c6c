"""What a person does on the explorer's page, and what they read there."""

from playwright.sync_api import expect

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 900}
TTFT, TPOT = "Time to first token (TTFT)", "Time per output token (TPOT)"
OWN_PRICE = "Your price for this device ($/hour)"


def command(page):
    return page.locator("code").first


def headline(page):
    return page.locator("h1")


def control(page, label):
    return page.get_by_label(label, exact=True)


def figure(page, label):
    return page.locator(".figures div", has=page.get_by_text(label, exact=True)).locator(".value")


def tpot_ms(page):
    return float(figure(page, TPOT).inner_text().removesuffix(" ms"))


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def upload(page, what, path):
    with page.expect_file_chooser() as chooser:
        click(page, f"Upload {what}")
    with page.expect_response("**/api/uploads?*"):
        chooser.value.set_files(path)
    expect(page.locator("[aria-busy]")).to_have_count(0)


def type_in(page, label, text):
    control(page, label).fill(text)
    control(page, label).press("Enter")


def wait_for_charts(page):
    expect(page.locator(".chart .main-svg").first).to_be_attached()
    expect(page.locator(".chart:not(.js-plotly-plot)")).to_have_count(0)


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
    page.set_viewport_size(DESKTOP)


def excuse(complaints, words):
    """Chromium logs every refusal and every failed request as an error."""
    assert complaints and all(words in each for each in complaints)
    complaints.clear()
