"""Which number format each matrix of a checkpoint is stored in."""
