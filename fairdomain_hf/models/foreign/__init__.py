"""Networks that others wrote, presented as ours are: transformers' own models, and any `nn.Module`."""
