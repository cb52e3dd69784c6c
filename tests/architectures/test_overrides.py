import pytest
from architectures.weight_bytes import TINY

from tokenroof.architectures.blocks import Attention, Experts
from tokenroof.architectures.catalog import catalog_ids
from tokenroof.architectures.config_reader import read_model
from tokenroof.architectures.loader import load_model
from tokenroof.base.errors import InputError


def test_fewer_wider_layers():
    model = load_model("llama-3.1-8b", {"layers": "16", "width": 8192})
    layer = 8192 * (8192 + 2048 + 2048 + 8192) + 3 * 8192 * 14336 + 2 * 8192
    assert model.parameters == 16 * layer + 2 * 128256 * 8192 + 8192


def test_every_catalog_model_takes_the_standard_names():
    for hub_id in catalog_ids():
        width = 2 * load_model(hub_id).width
        model = load_model(hub_id, {"num_hidden_layers": "5", "hidden_size": width, "vocab_size": "1e3"})
        assert (len(model.layers), model.width, model.vocabulary) == (5, width, 1000), hub_id


@pytest.mark.parametrize("key", ["n_layer", "num_hidden_layers", "layers", "text_config.num_hidden_layers"])
@pytest.mark.parametrize("name", ["gpt2-large", "gemma-3-27b"])
def test_any_spelling_reaches_the_field(name, key):
    assert len(load_model(name, {key: "3"}).layers) == 3


def test_nested_fields_are_dotted_or_tables():
    config = {**TINY, "quantization_config": {"quant_method": "gptq", "bits": 4}}
    for overrides in ({"quantization_config.bits": "8"}, {"quantization_config": {"bits": 8}}):
        assert read_model(config, "tiny", overrides).weight_dtype == "int8"
    assert read_model(config, "tiny", {"quantization_config": "none"}).weight_dtype == "bf16"


def test_a_pattern_continues_in_its_period():
    config = {**TINY, "model_type": "mistral", "layer_types": ["sliding_attention", "full_attention"] * 2}
    model = read_model(config, "tiny", {"layers": 7})
    local = [not block.pattern.grows for block in model.blocks() if isinstance(block, Attention)]
    assert local == [True, False, True, False, True, False, True]


def test_leading_dense_layers_are_not_repeated():
    config = {**TINY, "model_type": "glm4_moe_lite", "mlp_layer_types": ["dense"] + ["sparse"] * 3}
    model = read_model(config, "tiny", {"layers": 10})
    assert sum(isinstance(block, Experts) for block in model.blocks()) == 9


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"hiden_size": "1"}, "model.hiden_size is not a field .* nearest fields are hidden_size"),
        ({"intermediate_size": "64"}, "changes nothing .* moe_intermediate_size"),
        ({"layers": "1000000000"}, "model.layers is 1000000000; it must be"),
        ({"layers": "0"}, "model.layers is 0"),
        ({"width": "nan"}, "model.width is"),
        ({"width": "4 GB"}, "model.width is"),
        ({"tie_word_embeddings": "perhaps"}, "true or false"),
        ({"model_type": "lama"}, "nearest are llama"),
    ],
)
def test_a_useless_override_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_model("qwen3-30b-a3b", overrides)
