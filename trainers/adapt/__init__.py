"""`fairdomain adapt`: mend a trained model from a few labels of a new scanner, or keep it."""
