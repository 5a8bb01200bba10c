"""The tokens of a pretrained network as descriptors."""
