"""`fairdomain audit`."""
