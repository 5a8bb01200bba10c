"""The plot of an `Explanation`."""

import itertools

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.text import escape_surrogates
from pyramatch.images.color import to_grayscale
from pyramatch.inspection.attribution import Explanation
from pyramatch.reports.formatting import render_png

_COLORMAP = colormaps["RdBu"]
MAX_REFERENCE_CLASS_COUNT = 10
_MAX_NAME_LENGTH = 30


def plot_explanation(explanation: Explanation) -> bytes:
    """Return a PNG file with three panels: the image, its attribution map, and the score's terms.

    If `explanation` has no map, the second panel shows the most similar reference classes.
    """
    figure = Figure((11, 4), layout="constrained")
    image_axes, middle_axes, term_axes = figure.subplots(1, 3, width_ratios=(3, 3, 2))
    image_axes.imshow(explanation.picture)
    image_axes.set_axis_off()
    if explanation.regions is None:
        similarities = dict(
            itertools.islice(explanation.similarities.items(), MAX_REFERENCE_CLASS_COUNT)
        )
        _draw_bars(middle_axes, similarities, "Most similar reference classes")
        terms = {name: explanation.terms[name] for name in similarities}
        if others := [term for name, term in explanation.terms.items() if name not in terms]:
            terms["(all others)"] = sum(others)
    else:
        _draw_attribution_map(figure, middle_axes, explanation.picture, explanation.regions)
        terms = explanation.terms
    title = f"Contributions to\nthe score, {explanation.score:+.2f}"
    _draw_bars(term_axes, {**terms, "(bias)": explanation.bias}, title)
    return render_png(figure, f"Class {explanation.label}: {explanation.probability:.1%}")


def _draw_attribution_map(figure: Figure, axes: Axes, image: Array, attribution_map: Array) -> None:
    limit = float(np.quantile(np.abs(attribution_map), 0.995)) or 1.0
    color_scale = ScalarMappable(Normalize(-1.25 * limit, 1.25 * limit), _COLORMAP)
    shading = 0.5 + 0.5 * to_grayscale(image)
    axes.imshow(color_scale.to_rgba(attribution_map)[..., :3] * shading[..., None])
    axes.set_axis_off()
    colorbar = figure.colorbar(color_scale, ax=axes, shrink=0.6, panchor=False)
    labels = ["negative\ncontribution", "0", "positive\ncontribution"]
    colorbar.set_ticks([-limit, 0, limit], labels=labels)


def _draw_bars(axes: Axes, values: dict[str, float], title: str) -> None:
    positions = range(len(values))
    colors = [_COLORMAP(0.85 if value >= 0 else 0.15) for value in values.values()]
    axes.barh(positions, list(values.values()), color=colors)
    labels = [escape_surrogates(name)[-_MAX_NAME_LENGTH:] for name in values]
    axes.set_yticks(positions, labels, parse_math=False)
    axes.set_title(title, size="medium")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
