"""DAFormer's training, for adaptation and for generalisation."""
