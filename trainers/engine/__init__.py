"""What every method shares: the base trainer, its phases, checkpoints, batches and augmentations."""
