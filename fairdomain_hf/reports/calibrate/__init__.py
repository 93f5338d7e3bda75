"""What `calibrate` expects of its rule."""
