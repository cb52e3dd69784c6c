import random
import re
from pathlib import Path

import pytest

from tokenroof.base.errors import InputError
from tokenroof.devices.device import Fabric, Tier
from tokenroof.devices.loader import load_device

SMALLEST = '[compute]\nbf16 = "100 TFLOP/s"\n[memory.hbm]\ncapacity = "10 GB"\nbandwidth = "1 TB/s"\n'
ON_H100 = 'base = "h100"\n'


@pytest.fixture
def write(tmp_path):
    def write_file(text, name="chip.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write_file


def first_toml_block(page):
    return re.search(r"```toml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)[1]


@pytest.mark.parametrize("with_base", [True, False])
def test_the_file_of_the_design(shared, write, with_base):
    text = first_toml_block(shared / "DESIGN.md")
    device = load_device(write(text if with_base else re.sub(r"(?m)^base.*", "", text)))
    assert (device.name, device.tdp, device.compute["fp8"]) == ("paper-chip", 700, 1979e12)
    assert device.tiers == (Tier("hbm", 80e9, 3.35e12), Tier("hbf", 1024e9, 3276e9, holds=("experts",)))
    assert device.scale_up == Fabric(450e9, 1e-6, "switch", 8)
    inherited = (device.catalog_name, device.family, device.modified, device.scale_out is not None)
    assert inherited == (("h100-sxm", "hopper", True, True) if with_base else (None, None, False, False))


def test_the_file_in_the_docs(write):
    device = load_device(write(first_toml_block(Path(__file__).parents[2] / "docs" / "hardware.md")))
    assert [tier.name for tier in device.tiers] == ["hbm", "flash"]


def test_the_smallest_file_leaves_the_rest_unknown(write):
    device = load_device(write(SMALLEST))
    assert (device.name, device.tdp, device.rental, device.scale_up) == ("chip", None, {}, None)
    assert device.assumed == ("compute.bf16", "memory.hbm.capacity", "memory.hbm.bandwidth")


def test_a_changed_figure_loses_its_source_and_warns_of_inherited_costs():
    device = load_device("h100", {"memory.hbm.bandwidth": "6 TB/s", "tdp": "1 kW"})
    assert device.tiers == (Tier("hbm", 81559 * 2**20, 6e12),)
    assert device.modified
    assert {"memory.hbm.bandwidth", "tdp"} <= set(device.assumed) - set(device.sources)
    assert "memory.hbm.capacity" in device.sources
    (warning,) = device.warnings
    assert "usd_per_hour" in warning
    assert "tdp" not in warning
    assert load_device("h100").tiers[0].bandwidth == 3.35e12


def test_the_same_figure_or_a_price_modifies_nothing():
    device = load_device("h100", {"memory.hbm.bandwidth": "3350 GB/s", "usd_per_hour": "$2.50"})
    assert (device.modified, device.warnings) == (False, ())
    assert "memory.hbm.bandwidth" in device.sources
    assert device.rental == {"on-demand": 2.5, "committed": 2.5}
    assert "price.on_demand" not in device.sources


def test_a_price_on_one_basis_leaves_the_other():
    assert load_device("h100", {"price.on-demand": 3}).rental == {"on-demand": 3, "committed": 1.3}


@pytest.mark.parametrize("holds", ["kv,experts", '["experts", "kv"]', "[Experts, KV]", ["kv", "experts"]])
def test_overrides_add_a_tier(holds):
    tier = {"memory.SRAM.capacity": "1 GB", "memory.sram.bandwidth": '"50 TB/s"', "memory.sram.holds": holds}
    assert load_device("h100", tier).tiers[0] == Tier("sram", 1e9, 50e12, holds=("experts", "kv"))


def test_other_spellings_of_keys():
    device = load_device("h100", {"compute.fp16": "2 PFLOPS", "fabric.scale-up.size": "16"})
    assert (device.compute["bf16"], device.scale_up.size) == (2e15, 16)


def test_none_takes_away_a_figure_or_a_table(write):
    text = 'tdp = "none"\nmemory.hbm = "none"\nmemory.sram = { capacity = "1 GB", bandwidth = "9 TB/s" }'
    device = load_device(write(ON_H100 + text), {"compute.fp8": "none", "fabric.scale_out": "none"})
    assert (device.tdp, device.scale_out, device.tiers) == (None, None, (Tier("sram", 1e9, 9e12),))
    assert "fp8" not in device.compute
    assert "tdp" not in device.sources


def test_a_fabric_without_a_latency_gets_an_assumed_one(write):
    device = load_device(write(SMALLEST), {"fabric.scale_out.bandwidth": "400 Gb/s"})
    assert device.scale_out == Fabric(50e9, 5e-6)
    assert "fabric.scale_out.latency" in device.assumed


def test_the_longest_prefix_gives_the_source(write):
    sources = '[sources]\nmemory = "paper"\ncompute.bf16 = "slides"\n'
    device = load_device(write('assumed = ["memory.hbm.capacity"]\n' + SMALLEST + sources))
    assert device.sources == {"compute.bf16": "slides", "memory.hbm.bandwidth": "paper"}


def test_a_base_is_relative_to_the_file_that_names_it(write, tmp_path):
    write(ON_H100 + 'name = "old"\ntdp = "900 W"', "parts/old.toml")
    write('base = "old.toml"\ncompute.bf16 = "2 PFLOP/s"', "parts/new.toml")
    device = load_device(tmp_path / "parts/new.toml")
    assert (device.name, device.family, device.catalog_name) == ("new", "hopper", "h100-sxm")
    assert (device.tdp, device.compute["bf16"], device.compute["fp8"]) == (900, 2e15, 1979e12)


def test_a_circle_of_bases_is_refused(write):
    write('base = "./a.toml"', "b.toml")
    with pytest.raises(InputError, match=r"a\.toml -> b\.toml -> a\.toml"):
        load_device(write('base = "b.toml"', "a.toml"))


def test_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "chip.toml"
    path.write_bytes(SMALLEST.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_device(path).compute == {"bf16": 1e14}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"compute\.bf16 is missing"),
        ('compute.bf16 = "1 TFLOPS"', "no memory"),
        ("tdp = 700 W", "not valid TOML"),
        ("format = 2", "format = 2"),
        ('base = "h1OO-sxm"', r"base of .*chip\.toml.*nearest are h100-sxm"),
        ('base = "gone.toml"', r"cannot read .*gone\.toml"),
        ("name = 4090", "name: this must be text"),
        (ON_H100 + "tdp = 700", r"chip\.toml: tdp: 700 has no unit"),
        (ON_H100 + 'tpd = "700 W"', r"unknown key 'tpd'; the nearest are tdp"),
        (ON_H100 + 'tdp = "50 W"', r"idle_power \(75 W\) is above tdp"),
        (ON_H100 + 'memory = "80 GB"', "memory: this is a table"),
        (ON_H100 + '[[memory]]\nname = "hbm"', "memory: this is a table"),
        (ON_H100 + '[memory]\ncapacity = "80 GB"', r"memory\.hbm\.capacity"),
        (ON_H100 + 'sources.tdp = "me"', "unknown value 'tdp'"),
        (SMALLEST + 'tdp = "700 W"', r"memory\.hbm: unknown key 'tdp'.*above the first \[table\]"),
        (SMALLEST + "[fabric.scale_up]\nsize = 8", "scale_up has no bandwidth"),
        ('[compute]\nbf16 = "1 TFLOPS"\nfp16 = "2 TFLOPS"', "bf16 is given twice"),
    ],
)
def test_a_bad_file_names_its_fault(write, text, message):
    with pytest.raises(InputError, match=message):
        load_device(write(text))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("memory.hmb.bandwidth", "6 TB/s", r"memory\.hmb has no capacity; name an existing tier \(hbm\)"),
        ("memory.hmb", "none", "the tiers are hbm"),
        ("memory.hbm.bandwith", "6 TB/s", "unknown key 'bandwith'; choose from capacity, bandwidth"),
        ("memory.hbm.bandwidth", "6 TB", r"--set hardware\.memory\.hbm\.bandwidth: '6 TB' is not a band"),
        ("memory.hbm.holds", "expert", "choose from weights, experts, kv"),
        ("memory.hbm.holds", [], "empty"),
        ("fabric.scale_up.size", "0", "from 1 to"),
        ("fabric.scale_up.latency", "1 h", "over the limit"),
        ("fabric.scale_up.topology", "star", "choose from switch"),
        ("compute.fp6", "1 PFLOPS", "choose from fp32, bf16"),
        ("usd_per_hour", float("nan"), "finite"),
        ("usd_per_hour", -1, "above 0"),
        ("base", "b200", "cannot be overridden"),
    ],
)
def test_a_bad_override_names_its_fault(path, value, message):
    with pytest.raises(InputError, match=message):
        load_device("h100", {path: value})


@pytest.mark.parametrize(
    "spec", ["", ".", "/", "x" * 5000, "x" * 5000 + ".toml", "~nobody-here/a.toml", "a\0/"]
)
def test_a_spec_that_is_no_device_is_an_input_error(spec):
    with pytest.raises(InputError):
        load_device(spec)


def test_arbitrary_overrides_give_a_device_or_an_input_error():
    paths = ["", "name", "family", "compute", "compute.bf16", "memory", "memory.hbm", "memory..capacity"]
    paths += ["memory.hbm.holds", "memory.hbm.capacity.x", "memory.new.latency", "fabric", "fabric.scale_up"]
    paths += [
        "fabric.scale_up.size",
        "fabric.scale_out.topology",
        "price",
        "usd_per_hour",
        "tdp",
        "a." * 2000,
    ]
    values = [
        None,
        "none",
        "",
        0,
        8,
        -1.5,
        True,
        "1 us",
        "1 GB",
        "ring",
        [],
        [1],
        [[]],
        {},
        {"x": 1},
        "[",
        "{",
    ]
    generator = random.Random(1)
    outcomes = set()
    for _ in range(1000):
        overrides = {
            path: generator.choice(values) for path in generator.sample(paths, generator.randint(1, 2))
        }
        try:
            outcomes.add(load_device("h100", overrides).catalog_name)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"h100-sxm", "refused"}
