"""AADG: learned augmentation policies."""
