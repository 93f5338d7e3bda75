"""`fairdomain calibrate`."""
