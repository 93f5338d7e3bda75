"""From images, attributes and text to a model's inputs, and from its logits to masks."""
