"""What the safetensors headers of a checkpoint say about its model. No weights are read."""
