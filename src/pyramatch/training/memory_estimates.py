"""The bytes that the stages of training need, from the configuration and the counts alone."""

from pyramatch.config.pipeline import ExtractorConfig, PipelineConfig
from pyramatch.features.sampling import MAX_SAMPLED_IMAGE_COUNT
from pyramatch.kernels.feature_map import FEATURE_MAP_TERM_COUNTS
from pyramatch.training.fit_pipeline import get_subsample_size

# The position and the class index of a sampled descriptor.
_SAMPLE_OVERHEAD_BYTES = 16


def count_required_features(config: PipelineConfig) -> int:
    """Return a lower bound on the number of features that the head gets for each image."""
    if config.reference:  # The number of reference classes is not known here.
        return 0
    return sum(
        config.extractor.count_features(name)
        for name, channel in config.extractor.channels.items()
        # Training may omit the others.
        if not (channel.descriptor.is_optional or channel.descriptor.min_image_fraction)
    )


def estimate_dictionary_memory(image_count: int, config: ExtractorConfig) -> int:
    """Return the bytes that learning the dictionaries takes, if the images fill `max_side`."""
    if not (sampling := config.sampling):
        return 0
    sample_bytes = 0
    copy_bytes = 0
    pair_bytes = 0
    for name, channel in config.channels.items():
        if not channel.get_parameter_shapes():
            continue
        patch_count = min(image_count, MAX_SAMPLED_IMAGE_COUNT) * sum(
            channel.descriptor.count_patches(config.image.max_side, resolution)
            for resolution in range(sampling.resolution_count)
        )
        descriptor_bytes = 4 * channel.descriptor.dimension + _SAMPLE_OVERHEAD_BYTES
        channel_bytes = min(sampling.descriptor_count, patch_count) * descriptor_bytes
        sample_bytes += channel_bytes
        copy_count = channel.dictionary.point_copy_count if channel.dictionary else 1
        copy_bytes = max(copy_bytes, copy_count * channel_bytes)
        if channel.dictionary:
            coder = config.pooling[name].coder
            atom_pair_bytes = max(channel.dictionary.atom_pair_bytes, coder.atom_pair_bytes)
            pair_bytes = max(pair_bytes, atom_pair_bytes * channel.dictionary.dictionary_size**2)
    # All channels are sampled at once, and then fitted one at a time.
    return sample_bytes + copy_bytes + pair_bytes


def estimate_classifier_memory(image_count: int, class_count: int, config: PipelineConfig) -> int:
    """Return a lower bound on the bytes that training the SVMs takes."""
    extractor = config.extractor
    feature_count = count_required_features(config)
    feature_bytes = max(pooling.coder.feature_bytes for pooling in extractor.pooling.values())
    gram_count = 2
    if extractor.kernel.weighting == "learned":
        gram_count += extractor.kernel.resolution_count * len(extractor.channels)

    def estimate_kernel_memory(count: int) -> int:
        """Count the features, the Gram matrices and the parts that cross-validation copies."""
        return count * feature_count * feature_bytes + 8 * gram_count * count**2

    if not config.head.is_out_of_core(image_count):
        # The held-out scores and the duals; the weight vectors, in pieces and concatenated.
        weight_bytes = 8 * feature_count if extractor.kernel.base == "linear" else 0
        return estimate_kernel_memory(image_count) + class_count * (16 * image_count + weight_bytes)
    # The weights, their mean and its calibrated copy; the duals, the scores and the shards' Grams.
    solver_bytes = 12 * class_count * feature_count * FEATURE_MAP_TERM_COUNTS[extractor.kernel.base]
    solver_bytes += image_count * (8 * class_count + 1024)
    subsample_count = min(image_count // 2, max(get_subsample_size(config), class_count))
    return max(solver_bytes, estimate_kernel_memory(subsample_count))
