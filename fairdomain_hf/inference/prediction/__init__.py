"""`fairdomain predict`."""
