"""`fairdomain compare`."""
