"""What `adapt` decided."""
