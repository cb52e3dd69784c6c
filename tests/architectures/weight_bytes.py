from tokenroof.architectures.blocks import Experts
from tokenroof.architectures.config_reader import read_model

TINY = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}
# Of TINY, by hand: q, k, v and o; then gate, up and down.
LINEAR_PARAMETERS = 4 * (256 * (256 + 128 + 128 + 256) + 3 * 256 * 512)
LINEAR_CHANNELS = 4 * ((256 + 128 + 128 + 256) + (512 + 512 + 256))
OTHER_PARAMETERS = 2 * 1000 * 256 + 9 * 256


def tiny(**fields):
    return read_model({**TINY, **fields}, "tiny")


def weight_bytes(model):
    total = model.tower_parameters * model.dtype.bytes - model.tied * model.head.matrices[-1].bytes
    for block in model.blocks():
        copies = block.count if isinstance(block, Experts) else 1
        total += copies * (sum(matrix.bytes for matrix in block.matrices) + block.vectors * model.dtype.bytes)
    return total


def formats(model, layer):
    return {
        matrix.name: matrix.dtype.name for block in model.layers[layer].blocks for matrix in block.matrices
    }
