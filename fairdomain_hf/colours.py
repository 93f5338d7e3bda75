"""Okabe and Ito's palette, which colour-blind readers can tell apart. Every outline, page and figure draws with it."""

Colour = tuple[int, int, int]

BLACK = (0, 0, 0)
BLUE = (0, 114, 178)
GREEN = (0, 158, 115)
ORANGE = (230, 159, 0)
PURPLE = (204, 121, 167)
SKY_BLUE = (86, 180, 233)
VERMILION = (213, 94, 0)
YELLOW = (240, 228, 66)

OUTLINE_COLOURS: tuple[Colour, ...] = (GREEN, BLUE, ORANGE, PURPLE, SKY_BLUE, VERMILION, YELLOW)


def outline_colour(class_index: int) -> Colour:
    """The background, class 0, has none."""
    return OUTLINE_COLOURS[(class_index - 1) % len(OUTLINE_COLOURS)]


def hex_code(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"
