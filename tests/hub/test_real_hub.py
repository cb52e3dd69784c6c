"""Against the hub, or the mirror that HF_ENDPOINT names: `pytest -m network`."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.network

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARAMETERS = 134_515_008  # as the hub counts them, all in BF16


def tokenroof(cache, *arguments, offline="0"):
    caches = {"HF_ASSETS_CACHE": str(cache / "assets"), "HF_HUB_CACHE": str(cache / "hub")}
    done = subprocess.run(
        [sys.executable, "-m", "tokenroof", *arguments, "--json"],
        env=os.environ | caches | {"HF_HUB_OFFLINE": offline},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_a_hub_model_is_weighed_by_its_tensors_and_then_works_offline(tmp_path):
    for offline in ("0", "1"):
        model = tokenroof(tmp_path, "models", MODEL, offline=offline)
        assert (model["parameters"], model["warnings"]) == (PARAMETERS, [])
        assert model["weights_bytes"] == model["checkpoint_bytes"] == 2 * PARAMETERS


def test_estimate(tmp_path):
    estimate = tokenroof(tmp_path, "estimate", MODEL, "--hardware", "l4")
    # vLLM counts its table of rotary positions among the weights: 8,192 positions of 64 elements.
    assert estimate["weights_bytes_per_device"] == 2 * (PARAMETERS + 8192 * 64)
    assert estimate["tpot_ms"] > 1e3 * 2 * PARAMETERS / 300e9  # reading them at the L4's 300 GB/s
