"""A segmenter's confidence, whether it ran here or elsewhere."""


def soft_dice(inside: float, everywhere: float, drawn: float) -> float:
    """From a class's probability summed inside its own mask and everywhere, and that mask's size."""
    return min(float(2 * inside / max(everywhere + drawn, 1e-9)), 1.0)
