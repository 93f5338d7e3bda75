"""From a recipe to a trainer to a run's folder."""
