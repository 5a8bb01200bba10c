"""Small synthetic images whose classes are easy to separate."""

import numpy as np
from PIL import Image

ANGLES = {"across": 0.0, "diagonal": np.pi / 4, "upright": np.pi / 2}
#: Settings that train in under a second.
FAST_SETTINGS = {"step": 3, "dictionary_size": 24, "dictionary_samples": 2000, "min_side": 0}
FAST_OPTIONS = [
    option for name, value in FAST_SETTINGS.items() for option in ("--set", f"{name}={value}")
]


def make_stripes(label, rng):
    y, x = np.mgrid[: rng.integers(56, 72), : rng.integers(56, 72)]
    angle = ANGLES[label] + rng.normal(0, 0.05)
    wave = np.sin(
        (y * np.cos(angle) + x * np.sin(angle)) * rng.uniform(0.4, 0.7) + rng.uniform(0, 6)
    )
    return (128 + 70 * wave + rng.normal(0, 15, wave.shape)).clip(0, 255).astype(np.uint8)


def make_labeled_stripes(per_class, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(list(ANGLES), per_class)
    return [make_stripes(label, rng) for label in labels], labels


def write_stripes(directory, per_class, seed=0):
    for index, (image, label) in enumerate(
        zip(*make_labeled_stripes(per_class, seed), strict=True)
    ):
        (directory / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / label / f"{index:02}.png")
    return directory


def make_mixed_stripes(count, seed=0):
    """Return images of two halves, each striped or plain noise, and their sets of labels."""
    rng = np.random.default_rng(seed)
    images = []
    labels = []
    for _ in range(count):
        halves = rng.choice([*ANGLES, ""], 2).tolist()
        noise = rng.integers(90, 170, (56, 56), np.uint8)
        pixels = [make_stripes(label, rng)[:56, :56] if label else noise for label in halves]
        images.append(np.hstack(pixels))
        labels.append(set(halves) - {""})
    return images, labels


def write_voc(year_directory, **split_sizes):
    """Write a VOC devkit with `split_sizes` images by split name, and return the labels by id."""
    (list_directory := year_directory / "ImageSets/Main").mkdir(parents=True)
    (year_directory / "JPEGImages").mkdir()
    labels_by_id = {}
    for seed, (split, count) in enumerate(split_sizes.items()):
        ids = [f"{seed}{index:05}" for index in range(count)]
        for name, image, labels in zip(ids, *make_mixed_stripes(count, seed), strict=True):
            Image.fromarray(image).save(year_directory / f"JPEGImages/{name}.jpg", quality=95)
            labels_by_id[name] = labels
        for label in ANGLES:
            lines = [f"{name} {1 if label in labels_by_id[name] else -1:2}\n" for name in ids]
            (list_directory / f"{label}_{split}.txt").write_text("".join(lines))
    return labels_by_id


def tint_images(images, tints):
    """Return the grayscale `images` in RGB, each multiplied by its (3,) row of `tints`."""
    pairs = zip(images, tints, strict=True)
    return [(image[..., None] * tint).astype(np.uint8) for image, tint in pairs]


def make_slides(count, views, seed=0):
    """Return noisy views of random textures, labels that are unrelated to them, and the groups."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), views)
    textures = np.kron(rng.integers(30, 225, (count, 14, 14)), np.ones((4, 4)))
    images = (textures[groups] + rng.integers(-8, 9, (len(groups), 56, 56))).astype(np.uint8)
    return list(images), np.array(["a", "b"])[groups % 2], groups


def write_slides(directory, count, views):
    """Write the images of `make_slides` with a label file, and return the path of that file."""
    directory.mkdir(parents=True, exist_ok=True)
    rows = ["path,label,slide"]
    for index, (image, label, group) in enumerate(zip(*make_slides(count, views), strict=True)):
        Image.fromarray(image).save(directory / f"{index:03}.png")
        rows.append(f"{index:03}.png,{label},s{group}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory / "labels.csv"
