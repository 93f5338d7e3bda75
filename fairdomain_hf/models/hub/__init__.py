"""How a model is saved, described and published."""
