"""The columns of `predict --looks`: a case's cluster of like images, and how far it lies from that cluster's centre."""

LOOK, LOOK_DISTANCE = "look", "look_distance"
