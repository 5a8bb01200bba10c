"""User settings, presets, and the stage configurations that follow from them."""
