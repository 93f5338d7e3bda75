import pytest

from fairdomain_hf.models.processing.templates import filled


@pytest.mark.parametrize(
    ("value", "word"),
    [("Declined", "declined"), ("Asian", "asian"), (2.0, "2"), (None, "unknown"), ("N/A", "unknown"), (-1, "unknown")],
)
def test_a_template_holds_a_value_as_it_was_recorded(value, word):
    assert filled("race {race}", {"race": value}) == f"race {word}"
