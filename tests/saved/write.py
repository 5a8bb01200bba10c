"""python -m tests.saved.write: save tiny files in the current formats, for later versions to load.

Run it once for each new format version. It never replaces a file.
"""

import json
from pathlib import Path

import numpy as np

import pyramatch
from pyramatch.persistence.migrations import FORMAT_VERSION
from pyramatch.references import reference_file
from tests.synthetic_images import make_labeled_stripes, tint_images


def get_format_directory(version):
    return Path(__file__).parent / f"format-{version}"


#: One image of each class, named after it. Every format's expected predictions are for these.
IMAGE_PATHS = sorted(get_format_directory(1).glob("*.png"))
REFERENCE_SET_NAME = "stripes.references"
TINY_SETTINGS = {
    "step": 4,
    "dictionary_size": 8,
    "dictionary_samples": 2000,
    "min_side": 0,
    "levels": 2,
}
#: The parameters of each saved model, by the stem of its file.
MODEL_PARAMETERS = {
    "kernel": {"method": "hsmk"},
    "linear": {"method": "llc"},
    "reference": {"method": "reference"},
    "fisher": {"method": "auto", "components": 6},
    "mapped": {"method": "hsmk", "exact_limit": 0},
    # Format 1 has no file of this one.
    "fitted": {
        "method": "reference",
        "reference_descriptor": "fitted",
        "references": get_format_directory(1) / REFERENCE_SET_NAME,
    },
}


def write_reference_set(path):
    labels = [image_path.stem for image_path in IMAGE_PATHS]
    pyramatch.sample_references(IMAGE_PATHS, labels, per_class=1).save(path)


def write_model(path):
    """Write the model `path`, and its expected attributes and predictions as JSON beside it."""
    images, labels = make_labeled_stripes(6)
    images = tint_images(images, np.random.default_rng(0).uniform(0.5, 1, (len(images), 3)))
    classifier = pyramatch.ImageClassifier(**TINY_SETTINGS, **MODEL_PARAMETERS[path.stem])
    classifier.fit(images, labels).save(path)
    expected = {
        "settings": classifier.settings_,
        "classes": classifier.classes_.tolist(),
        "kernel_weights": classifier.kernel_weights_,
        "labels": classifier.predict(IMAGE_PATHS).tolist(),
        "scores": classifier.decision_function(IMAGE_PATHS).round(5).tolist(),
        "probabilities": classifier.predict_proba(IMAGE_PATHS).round(5).tolist(),
    }
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


def main():
    reference_path = get_format_directory(reference_file.FORMAT_VERSION) / REFERENCE_SET_NAME
    writers = {reference_path: write_reference_set}
    for name in MODEL_PARAMETERS:
        writers[get_format_directory(FORMAT_VERSION) / f"{name}.pyramatch"] = write_model
    for path, write_file in writers.items():
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_file(path)


if __name__ == "__main__":
    main()
