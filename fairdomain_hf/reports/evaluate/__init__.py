"""An evaluation's variants."""
