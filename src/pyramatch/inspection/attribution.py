"""Attribution of a class's score to the regions of an image.

The score is the bias plus one term for each feature. Each term is divided among the patches that
produced the feature, and each patch's share among its pixels, so the sum is preserved.
"""

from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.constraints import check_name
from pyramatch.descriptors.base import DescriptorGrid
from pyramatch.descriptors.image_view import ImageView
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.images.color import to_color
from pyramatch.images.load import ImageSource
from pyramatch.model import Model
from pyramatch.pooling.pyramid import stack_features

# The width of the smoothing, as a fraction of the longest side. Single patches are mostly noise.
_BLUR_FRACTION = 0.025


class Explanation(NamedTuple):
    """A class's score for one image, which is `bias` plus the sum of `terms`.

    Attributes
    ----------
    label : object
        The class.
    probability : float
        Its calibrated probability.
    score : float
        Its score, as in `decision_function`.
    bias : float
        The part of the score that does not depend on the image.
    terms : dict of str to float
        The contribution of each channel, or with a reference descriptor, of each reference class.
    picture : ndarray of shape (H, W, 3)
        The image as the model loaded it, in [0, 1].
    regions : ndarray of shape (H, W) or None
        The attribution map: each pixel's contribution, with the same sum as `terms`. It is None
        with a reference descriptor.
    similarities : dict of str to float
        The reference descriptor by reference class, in decreasing order. It is empty without one.
    """

    label: Any
    probability: float
    score: float
    bias: float
    terms: dict[str, float]
    picture: Array
    regions: Array | None
    similarities: dict[str, float]


def explain_image(model: Model, source: ImageSource, label: Any, n_jobs: int | None) -> Explanation:
    """Return the explanation of the class `label` in `source`. None means the predicted class."""
    class_names = [str(name) for name in model.classes.tolist()]
    if label is not None:
        check_name("label", str(label), class_names)
    image = model.extractor.loader.load(source, 0)
    (extracted,) = model.extractor.extract([image])
    blocks = model.transform_features(stack_features([extracted.parts], 1), n_jobs)
    scores = model.head.compute_scores(blocks, n_jobs)[0]
    class_index = int(scores.argmax()) if label is None else class_names.index(str(label))
    part_terms = model.head.compute_attribution(blocks, class_index)

    if model.reference:
        names = model.get_feature_names()
        descriptor = model.kernel.compute_vectors(blocks)[0]
        terms = dict(zip(names, part_terms[0].ravel().tolist(), strict=True))
        similarities = {names[i]: float(descriptor[i]) for i in np.argsort(-descriptor)}
        regions = None
    else:
        terms, regions = _attribute_to_pixels(model.extractor, extracted.views, part_terms)
        similarities = {}
    return Explanation(
        label=model.classes.tolist()[class_index],
        probability=float(model.head.compute_probabilities(scores)[class_index]),
        score=float(scores[class_index]),
        bias=float(model.head.bias[class_index]),
        terms=terms,
        picture=to_color(image.pixels).clip(0, 1),
        regions=regions,
        similarities=similarities,
    )


def _attribute_to_pixels(
    extractor: FeatureExtractor, views: list[ImageView], part_terms: list[Array]
) -> tuple[dict[str, float], Array]:
    """Return the sum of `part_terms` by channel, and its H×W map over the first of `views`."""
    terms_by_part = dict(zip(extractor.kernel.parts, part_terms, strict=True))
    channel_sums = dict.fromkeys(extractor.parameters, 0.0)
    attribution_map = np.zeros(views[0].pixels.shape[:2])
    for resolution in range(extractor.config.kernel.resolution_count):
        for channel in extractor.channels:
            parts = extractor.config.list_parts(channel.name, resolution)
            terms = [terms_by_part[part] for part in parts]
            channel_sums[channel.name] += float(sum(values.sum() for values in terms))
            pairs = [
                (view, grid)
                for view in views
                for grid in channel.descriptor.iterate_grids(view, resolution)
            ]
            contributions = channel.compute_attribution([grid for _, grid in pairs], terms)
            for (view, grid), grid_contributions in zip(pairs, contributions, strict=True):
                view_map = _spread_over_pixels(grid_contributions, grid, view.pixels.shape)
                attribution_map += view.transform.invert(view_map)
    return channel_sums, attribution_map


def _spread_over_pixels(
    contributions: Array, grid: DescriptorGrid, shape: tuple[int, ...]
) -> Array:
    """Return an image of `shape` with the same sum as the (rows, columns) `contributions`."""
    blur = max(1, _BLUR_FRACTION * max(shape))

    def compute_footprints(centers: Array, grid_length: int, pixel_count: int) -> Array:
        """Return each patch's blurred extent along one axis, as rows that sum to 1."""
        scale = pixel_count / max(1, grid_length)
        offsets = np.arange(pixel_count) + 0.5 - scale * (centers[:, None] + 0.5)
        radius = scale * grid.side / 2
        # In this form, adjacent patches add up to a constant.
        weights = np.tanh((offsets + radius) / blur) - np.tanh((offsets - radius) / blur)
        footprints: Array = weights / weights.sum(axis=1, keepdims=True)
        return footprints

    vertical = compute_footprints(grid.y, grid.shape[0], shape[0])
    horizontal = compute_footprints(grid.x, grid.shape[1], shape[1])
    attribution_map: Array = vertical.T @ contributions @ horizontal
    return attribution_map
