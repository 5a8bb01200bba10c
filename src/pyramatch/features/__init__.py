"""Feature extraction: from an image to the pooled codes of each channel."""
