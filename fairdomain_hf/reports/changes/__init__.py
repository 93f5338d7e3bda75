"""What changed between two domains or two runs."""
