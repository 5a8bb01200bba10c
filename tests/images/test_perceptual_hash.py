import numpy as np
import pytest
from PIL import Image
from skimage import data

from pyramatch import load_dataset
from pyramatch.images.perceptual_hash import (
    compute_perceptual_hashes,
    find_duplicate_pairs,
    has_duplicate,
)
from tests.image_files import encode_with_pillow
from tests.synthetic_images import make_labeled_stripes

PHOTOGRAPHS = [data.astronaut(), data.coffee(), data.chelsea()]
TEXTURE_TILES = [
    texture[top : top + 128, left : left + 128]
    for texture in (data.brick(), data.grass(), data.gravel())
    for top in range(0, 385, 64)
    for left in range(0, 385, 64)
]
ORIGINALS = [Image.fromarray(pixels) for pixels in (*PHOTOGRAPHS, *TEXTURE_TILES)]


def encode_jpeg(image, quality):
    return encode_with_pillow(image, "JPEG", quality=quality)


TRANSFORMS = {
    "identity": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "stretched": lambda image: image.resize((700, 300), Image.Resampling.BILINEAR),
    "jpeg": lambda image: encode_jpeg(image, 30),
    "small_gray_jpeg": lambda image: encode_jpeg(image.convert("L").resize((80, 80)), 75),
    "channel_mean": lambda image: np.asarray(image.convert("RGB")).mean(axis=2) / 255,
    "dim_16_bit": lambda image: np.asarray(image.convert("L")).astype(np.uint16) * 4,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_image_matches_only_its_original(transform):
    duplicates = [TRANSFORMS[transform](image) for image in ORIGINALS]
    duplicate_indices, original_indices = find_duplicate_pairs(
        compute_perceptual_hashes(duplicates, -1), compute_perceptual_hashes(ORIGINALS, -1)
    )
    assert duplicate_indices.tolist() == list(range(len(ORIGINALS)))
    assert original_indices.tolist() == list(range(len(ORIGINALS)))


def test_stripes_of_similar_angle_and_phase_are_not_duplicates():
    query_images, _ = make_labeled_stripes(200, seed=0)
    known_images, _ = make_labeled_stripes(200, seed=1)
    query_hashes = compute_perceptual_hashes(query_images, -1)
    assert not has_duplicate(query_hashes, compute_perceptual_hashes(known_images, -1)).any()


def test_fixed_camera_frames_match_only_their_resized_duplicates():
    rng = np.random.default_rng(0)
    scene = data.camera()[::2, ::2]
    frames = [(scene + rng.normal(0, 3, scene.shape)).clip(0, 255).astype("u1") for _ in range(40)]
    known_hashes = compute_perceptual_hashes(frames[:20], 1)
    assert not has_duplicate(compute_perceptual_hashes(frames[20:], 1), known_hashes).any()
    resized_frames = [Image.fromarray(frame).resize((200, 200)) for frame in frames[:20]]
    assert has_duplicate(compute_perceptual_hashes(resized_frames, 1), known_hashes).all()


def test_repeated_and_constant_images_are_duplicates():
    known_hashes = compute_perceptual_hashes([TEXTURE_TILES[0]] * 15 + [np.full((1, 1), 0.3)], 1)
    queries = [TEXTURE_TILES[0], np.full((50, 400), 0.3), TEXTURE_TILES[1]]
    query_hashes = compute_perceptual_hashes(queries, 1)
    assert has_duplicate(query_hashes, known_hashes).tolist() == [True, True, False]


def test_scene15_has_few_matches_and_recompressed_duplicates_are_found(shared_directory):
    paths = load_dataset(shared_directory / "data" / "scene15-sample").paths
    known_hashes = compute_perceptual_hashes(paths, -1)
    query_indices, known_indices = find_duplicate_pairs(known_hashes, known_hashes)
    assert (query_indices != known_indices).sum() <= 8
    duplicates = []
    for path in paths[::5]:
        with Image.open(path) as image:
            duplicates.append(encode_jpeg(image.reduce(2), 60))
    assert has_duplicate(compute_perceptual_hashes(duplicates, -1), known_hashes).all()
