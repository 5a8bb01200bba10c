"""`pyramatch methods`."""

import textwrap

from pyramatch.cli.output.console import print_table
from pyramatch.config.presets import DEFAULT_METHOD, METHODS
lazy from pyramatch.config.settings import CONSTRAINTS, Settings

_PRESET_LINE_WIDTH = 80


def list_methods() -> None:
    """List the methods and their settings."""
    defaults = Settings()
    method_rows = []
    for name, method in METHODS.items():
        suffix = " (default)" if name == DEFAULT_METHOD else ""
        method_rows.append((name, method.summary + suffix))
        preset = " ".join(f"{key}={value}" for key, value in method.settings.diff(defaults).items())
        for line in textwrap.wrap(preset, _PRESET_LINE_WIDTH, break_on_hyphens=False):
            method_rows.append(("", f"  {line}"))
    print_table(method_rows)

    print("\nEach method has these default values, apart from those listed under it.")
    print("Override a setting with --set KEY=VALUE, or with the same name in Python.\n")
    setting_rows = [
        (name, getattr(defaults, name), constraint.describe_setting())
        for name, constraint in CONSTRAINTS.items()
    ]
    print_table([("setting", "default", "description"), *setting_rows])
