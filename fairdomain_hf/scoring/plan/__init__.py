"""`fairdomain plan`."""
