"""The one name of each thing that can limit a replica, a step or an operator."""

# Any other key is its own name.
_NAMES = {
    "memory": "memory bandwidth",
    "power": "the power cap",
    "kv_capacity": "KV capacity",
    "max_num_seqs": "--max-num-seqs",
    "max_num_batched_tokens": "--max-num-batched-tokens",
}
_MEANINGS = {
    "communication": "transfers between devices",
    "overhead": "kernel launches, the host and waiting",
    "kv_capacity": "the KV cache holds too few requests",
    "max_num_seqs": "it admits too few requests",
    "max_num_batched_tokens": "its steps are too small",
}


def bottleneck_name(key: str | None) -> str:
    return _NAMES.get(str(key), str(key))


def bottleneck_explained(key: str | None) -> str:
    return ": ".join(filter(None, [bottleneck_name(key), _MEANINGS.get(str(key))]))
