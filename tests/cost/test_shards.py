"""The devices' shares add up to the whole model, plus the copies that sharding is known to make."""

import random

import pytest
from pytest import approx
from steady.random_points import MODELS, model_named, random_sharding
from support import decode_step, write_chip

from tokenroof.architectures.blocks import Attention, Experts, FeedForward, Recurrent
from tokenroof.architectures.dtypes import BF16
from tokenroof.architectures.precision import with_weight_dtype
from tokenroof.cost.footprint import stage_footprints
from tokenroof.cost.parallelism import Sharding


def shardings(name, count):
    draw = random.Random(name)
    return [Sharding(**random_sharding(draw, name)) for _ in range(count)]


def copies(model, block, matrix, sharding):
    """Of a matrix, over the devices of its stage."""
    own_rank = not isinstance(block, Experts) and (model.experts or not isinstance(block, FeedForward))
    if matrix.split == "none" or matrix.max_shards == 1 or (sharding.dp_attention and own_rank):
        return sharding.tp
    return max(1, sharding.tp / (matrix.max_shards * sharding.cp)) if matrix.max_shards else 1


@pytest.mark.parametrize("name", MODELS)
def test_weights_add_up(name):
    model = with_weight_dtype(model_named(name), "bf16")
    for sharding in shardings(name, 10):
        parameters = model.tower_parameters * (sharding.tp if sharding.dp_attention else 1)
        for block in model.blocks():
            count, vector_copies = 1, sharding.tp
            if isinstance(block, Experts):
                count, vector_copies = block.count, sharding.tp / sharding.ep
            matrices = sum(each.parameters * copies(model, block, each, sharding) for each in block.matrices)
            parameters += count * (matrices + block.vectors * vector_copies)
        if model.tied and sharding.pp == 1:
            parameters -= model.vocabulary * model.width * (sharding.tp if sharding.dp_attention else 1)
        held = sum(stage.weights + stage.experts for stage in stage_footprints(model, sharding, BF16))
        assert held * sharding.tp == approx(2 * parameters), sharding


@pytest.mark.parametrize("name", MODELS)
def test_the_cache_of_a_sequence_adds_up(name):
    model, context = model_named(name), 10_000
    for sharding in shardings(name, 10):
        devices, whole = 1 if sharding.dp_attention else sharding.tp, 0.0
        for block in model.blocks():
            if isinstance(block, Attention):
                kept = (
                    min(context, block.pattern.span)
                    if block.pattern.kind in ("sliding", "chunked")
                    else context
                )
                per_token = 2 * block.kv_elements + (block.indexer.head_dim + 4 if block.indexer else 0)
                whole += kept * per_token * max(1, devices / sharding.cp / block.kv_heads)
            elif isinstance(block, Recurrent):
                whole += block.state_elements * block.state_dtype.bytes + 2 * block.convolution_elements
        held = sum(stage.per_sequence(context) for stage in stage_footprints(model, sharding, BF16))
        assert held * devices == approx(whole), sharding


@pytest.mark.parametrize("name", MODELS)
def test_flops_add_up(tmp_path, name):
    model, chip, batch = model_named(name), write_chip(tmp_path), 48
    alone = decode_step(name, chip, batch=batch, context=3000, tp=1)

    def split_flops(step):
        scans = sum(
            each.flops for each in step.operators if each.name.startswith(("decode att", "state update"))
        )
        searches = sum(each.flops for each in step.operators if "top-k search" in each.name)
        return scans, sum(each.flops for each in step.operators) - scans - searches

    for sharding in shardings(name, 5):
        options = {field: getattr(sharding, field) for field in ("tp", "pp", "ep", "dp_attention", "cp")}
        # Each stage works on a batch of its own.
        scans, matmuls = split_flops(
            decode_step(name, chip, batch=batch * sharding.pp, context=3000, **options)
        )
        multiplied = 0.0
        for block in list(model.blocks())[1:]:
            for matrix in block.matrices:
                # Under DP attention the copies work on different tokens.
                repeats = 1 if sharding.dp_attention else copies(model, block, matrix, sharding)
                multiplied += (
                    matrix.parameters * repeats * (block.per_token if isinstance(block, Experts) else 1)
                )
        assert matmuls * sharding.tp == approx(2 * batch * multiplied), sharding
        assert scans * sharding.tp == approx(split_flops(alone)[0]), sharding
