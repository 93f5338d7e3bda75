"""`fairdomain evaluate` and its protocols."""
