"""What the explorer will not do for a request. Each named file is valid, so only a guard refuses it."""

import http.client
from pathlib import Path

import pytest
from support import write_chip, write_llama
from web.explorers import SAMPLES, SMALL, TRACE

from tokenroof.architectures import hub
from tokenroof.web import limits

pytestmark = pytest.mark.usefixtures("forked_jobs")

LOAD = {"rate": 1, "requests": 5}


@pytest.fixture
def files(tmp_path):
    (tmp_path / "trace.csv").write_bytes(TRACE)
    (tmp_path / "samples.csv").write_bytes(SAMPLES.replace(b"MODEL", b"qwen3-4b"))
    (tmp_path / "profile.toml").write_text("format = 1")
    write_llama(tmp_path), write_chip(tmp_path)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("estimate", {"model": "llama.json"}),
        ("estimate", {"hardware": "chip.toml"}),
        ("estimate", {"profile": "profile.toml"}),
        ("estimate", {"speculation": "draft", "draft_model": "llama.json"}),
        ("simulate", {"trace": "trace.csv"}),
        ("models", {"model": "llama.json", "hardware": None}),
        ("simulate", LOAD | {"prefill_replicas": 1, "prefill": {"hardware": "chip.toml"}}),
        ("simulate", LOAD | {"fleet": [{"hardware": "chip.toml"}]}),
        ("plan", LOAD | {"hardware": "h100-sxm,chip.toml"}),
        ("plan", LOAD | {"price": {"chip.toml": 2}}),
        ("whatif", {"vary": {"hardware": ["chip.toml"]}}),
        ("reason", {"results": "samples.csv", "model": None}),
        ("reason", {"verifier": "llama.json", "samples": 2}),
    ],
)
def test_no_option_names_a_file_in_the_working_folder(client, files, command, options):
    assert "the explorer reads no path" in client.refusal(command, SMALL | options).lower()


@pytest.mark.parametrize("name", ["model", "hardware", "trace"])
def test_a_job_with_a_bad_name_is_not_started(client, name):
    response = client.post("api/plan", json=SMALL | LOAD | {name: "nonesuch"})
    assert (response.status_code, "nonesuch" in response.text) == (400, True)


def test_a_path_that_exists_is_refused_like_one_that_does_not(client, files, tmp_path):
    for option, name in {"model": "llama.json", "hardware": "chip.toml", "profile": "profile.toml"}.items():
        options = SMALL | {option: str(tmp_path / name)}
        while_there = client.refusal("estimate", options)
        (tmp_path / name).unlink()
        assert client.refusal("estimate", options) == while_there


def test_an_upload_leads_to_no_path(client, files, tmp_path):
    chip = client.upload("mine.toml", f'base = "{tmp_path / "chip.toml"}"'.encode())
    assert "reads no path" in client.refusal("estimate", SMALL | {"hardware": chip})
    samples = client.upload("mine.csv", SAMPLES.replace(b"MODEL", bytes(tmp_path / "llama.json")))
    assert "reads no path" in client.refusal("reason", {"results": samples})


def test_a_catalog_name_is_not_a_file_of_that_name(client, tmp_path):
    Path(write_llama(tmp_path)).rename("llama-3.1-8b")
    assert client.answer("estimate", SMALL)["result"]["model"] == "meta-llama/Llama-3.1-8B"


def test_an_uploaded_config_has_no_neighbours(client, tmp_path):
    config = client.upload("config.json", Path(write_llama(tmp_path)).read_bytes())
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    assert client.answer("estimate", SMALL | {"model": config})["result"]["weight_dtype"] == "bf16"


def test_the_hub_is_not_asked(client, monkeypatch):
    asked = []
    monkeypatch.setattr(hub, "fetch", lambda *request: asked.append(request))
    assert "no path or hub id" in client.refusal("estimate", SMALL | {"model": "someone/unknown-7b"})
    assert asked == []


@pytest.mark.parametrize(
    "name", ["scenario", "save", "html", "out", "timeline", "cluster", "workers", "points"]
)
def test_keywords_that_read_write_or_connect_are_not_options(client, tmp_path, name):
    for command in ("estimate", "simulate", "plan"):
        assert name in client.refusal(command, SMALL | {name: "a.json"})
    assert list(tmp_path.iterdir()) == []


def test_a_fleet_is_only_for_simulate_and_is_held_to_the_limit_of_replicas(client):
    fleet = [{"hardware": "l40s", "replicas": 1000}, {"hardware": "b200", "replicas": 1001}]
    assert "does not take fleet" in client.refusal("estimate", SMALL | {"fleet": fleet})
    assert "2,001 replicas are over" in client.refusal("simulate", SMALL | LOAD | {"fleet": fleet}, 413)
    assert "the fleet cannot be read" in client.refusal("simulate", SMALL | LOAD | {"fleet": "[{"})


def test_only_the_pages_own_files_are_served(client):
    for route in ("static/%2e%2e/routes.py", "static/%00", "static/" + "x" * 5000, "docs", "redoc"):
        assert client.get(route).status_code == 404
    policy = client.get("").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "connect-src 'self'"} <= set(policy.split("; "))


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("127.0.0.1", 200), ("other.test", 400), ("127.0.0.1.other.test", 400), ("", 400)],
)
def test_the_host_header_is_checked(client, host, status):
    assert client.get("api/catalog", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [{"origin": origin} for origin in ("http://other.test", "http://127.0.0.1:9", "null")]
    + [{"sec-fetch-site": "cross-site"}],
)
def test_another_origin_cannot_write(client, headers):
    for method, route in (("POST", "api/simulate"), ("POST", "api/uploads?name=a"), ("DELETE", "api/jobs/a")):
        assert client.request(method, route, json=SMALL | LOAD, headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("route", "header", "start"),
    [
        ("/api/uploads?name=a.csv", ("content-length", limits.MOST_UPLOAD_BYTES + 1), b""),
        ("/api/uploads?name=a.csv", ("transfer-encoding", "chunked"), b"7d0\r\n%s\r\n" % (b"a" * 2000)),
        ("/api/estimate", ("content-length", limits.MOST_OPTION_BYTES + 1), b""),
    ],
    ids=["stated", "chunked", "options"],
)
def test_a_large_body_is_refused_before_its_end(client, monkeypatch, route, header, start):
    if start:
        monkeypatch.setattr(limits, "MOST_UPLOAD_BYTES", 1000)
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=30)
    connection.putrequest("POST", route)
    connection.putheader(*header)
    connection.endheaders(start)
    response = connection.getresponse()
    assert (response.status, b"over the explorer's limit" in response.read()) == (413, True)
    connection.close()


@pytest.mark.parametrize(
    "size",
    [{"requests": 1_000_001}, {"concurrency": 100_001}, {"replicas": 2001}, {"prefill_replicas": 2000}],
)
def test_a_large_job_is_not_started(client, size):
    response = client.post("api/simulate", json=SMALL | size)
    assert (response.status_code, "over the explorer's limit" in response.text) == (413, True)


@pytest.mark.parametrize(
    "size", [{"requests": 1_000_000, "rate": 1}, {"concurrency": 100_000}, {"replicas": 2000, "rate": 1}]
)
def test_a_job_at_a_limit_is_started(client, size):
    response = client.post("api/simulate", json=SMALL | size)
    assert response.status_code == 202
    client.delete(f"api/jobs/{response.json()['id']}")


def test_a_long_trace_is_not_started_but_a_part_of_it_is(client, monkeypatch):
    monkeypatch.setattr(limits, "MOST_REQUESTS", 2)
    options = SMALL | {"trace": client.upload("day.csv", TRACE)}
    for command in ("simulate", "plan"):
        response = client.post(f"api/{command}", json=options)
        assert (response.status_code, "the 3 requests of day.csv are over" in response.text) == (413, True)
    for part in ({"requests": 2}, {"end_s": 0.75, "rate_scale": 2}):
        response = client.post("api/simulate", json=options | part)
        assert response.status_code == 202
        client.delete(f"api/jobs/{response.json()['id']}")
