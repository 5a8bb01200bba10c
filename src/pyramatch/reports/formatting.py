"""Output formats that the reports share: metrics as text, and figures as PNG files."""

import io
import statistics
import textwrap
import warnings
from collections.abc import Sequence

lazy from matplotlib.figure import Figure

from pyramatch.datasets.text import escape_surrogates


def format_mean_and_std(fractions: Sequence[float], unit: str = "") -> str:
    """Return the mean of `fractions` in percent, with `unit` and any sample standard deviation.

    >>> format_mean_and_std([0.5, 0.6, 0.7]), format_mean_and_std([0.5], "%")
    ('60.00 ± 10.00', '50.00%')
    """
    std = f" ± {100 * statistics.stdev(fractions):.2f}" if len(fractions) > 1 else ""
    return f"{100 * statistics.fmean(fractions):.2f}{unit}{std}"


def render_png(figure: Figure, title: str) -> bytes:
    """Return `figure` as a PNG file. `title` is plain text, even if it has dollar signs."""
    figure.suptitle(textwrap.fill(escape_surrogates(title), 80), parse_math=False)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # Matplotlib's font has no CJK glyphs. The commands also print the class names.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()
