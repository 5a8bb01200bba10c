"""The reference scheme: an image described by its similarity to reference images."""
