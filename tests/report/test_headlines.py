"""A headline does not hide what the answer turns on."""

import tokenroof
from tokenroof.report.html import html_view
from tokenroof.report.views import view_of


def test_a_queue_leads_an_estimates_page():
    result = tokenroof.estimate(
        "llama-3.3-70b", hardware="h100-sxm", tp=2, concurrency=64, input_tokens="32K"
    )
    assert "only 1 request running and 63 waiting" in view_of(result).headline


def test_a_mixed_fleet_counts_its_devices_by_type():
    fleet = [{"hardware": "l40s", "tp": 1, "shares": [1]}, {"hardware": "l4", "tp": 2, "shares": [1]}]
    run = tokenroof.simulate("llama-3.1-8b", fleet=fleet, rate=0.1, requests=10)
    assert "1 x l40s and 2 x l4" in view_of(run).headline


def test_a_sweeps_page_names_its_engine_and_prices():
    sweep = tokenroof.sweep("llama-3.1-8b", hardware="h100-sxm", vary={"concurrency": [1, 2]})
    notes = " ".join(part.html for part in html_view(view_of(sweep)).sections[-1].parts)
    assert "vllm" in notes and "on-demand" in notes


def test_a_fleet_that_keeps_up_is_named_by_the_rate_offered_and_an_overloaded_one_is_not():
    def headline(rate):
        run = tokenroof.simulate("llama-3.1-8b", hardware="h100-sxm", workload="chat", rate=rate)
        return view_of(run).headline

    light, heavy = headline(10), headline(90)
    assert light.startswith("Keeps up") and "at 10.0 requests/s" in light
    assert heavy.startswith("Overloaded") and "90.0 requests/s" not in heavy


def test_a_design_space_names_the_design_that_is_faster_at_the_same_price():
    result = tokenroof.whatif(
        "llama-3.1-8b", hardware="l40s", usd_per_device_hour=1, vary={"hardware": ["l4", "h100-sxm"]}
    )
    assert view_of(result).headline.endswith("of 3 designs, h100-sxm is on the frontier")
