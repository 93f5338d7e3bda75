"""What `monitor` prints, and its page."""
