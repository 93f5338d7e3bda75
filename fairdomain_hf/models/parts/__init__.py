"""What the architectures are built from: FIA, DAFN, encoders, heads and LoRA."""
