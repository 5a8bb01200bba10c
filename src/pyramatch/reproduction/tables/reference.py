"""Tables I to IV and figure 3 of Li and others, and ablations of what they leave open.

The published values are as the paper prints them.
"""

from pyramatch.reproduction.tables.hsmk import LAZEBNIK_OVERRIDES
from pyramatch.reproduction.tables.schema import (
    REFERENCE_SOURCES,
    Column,
    Row,
    Table,
    Task,
    create_training_size_columns,
)

_SCENES = Task("scene15", 100)
_LLC_NAME = "LLC (Wang and others)"
_DISJOINT_NAME = "Scheme, disjoint references"
_OVERLAPPING_NAME = "Scheme, overlapping references, dof=2 (LEAKS)"


def _create_dictionary_size_columns(task: Task, *sizes: int) -> tuple[Column, ...]:
    return tuple(Column(f"{size} words", task, {"dictionary_size": size}) for size in sizes)


def _create_protocol_rows(*published: float) -> tuple[Row, Row]:
    """Return the scheme's rows without and with leakage, both beside the `published` values."""
    return (
        Row(_DISJOINT_NAME, published, "reference", reference_source="disjoint"),
        Row(_OVERLAPPING_NAME, published, "reference", {"dof": 2}, reference_source="overlapping"),
    )


_VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_VOC_LLC = (
    *(74.8, 65.2, 50.7, 70.9, 28.7, 68.8, 78.5, 61.7, 54.3, 48.6),
    *(51.8, 44.1, 76.6, 66.9, 83.5, 30.8, 44.6, 53.4, 78.2, 53.5, 59.3),
)
_VOC_WINNER = (
    *(77.5, 63.6, 56.1, 71.9, 33.1, 60.6, 78.0, 58.8, 53.5, 42.6),
    *(54.9, 45.8, 77.5, 64.0, 85.9, 36.3, 44.7, 50.9, 79.2, 53.2, 59.4),
)
_VOC_SCHEME = (
    *(79.0, 72.8, 57.9, 72.6, 29.9, 71.8, 81.9, 65.1, 61.6, 53.5),
    *(64.6, 44.8, 71.4, 69.7, 88.8, 38.9, 45.3, 52.9, 78.4, 59.3, 63.0),
)

_PAPER_TABLES = {
    "reference-1": Table(
        "Reference Table I: the length of an image's features",
        # The dimensions do not depend on the images, so a small split suffices.
        _create_dictionary_size_columns(Task("scene15", 5, 5), 200, 400, 1024),
        (
            Row(_LLC_NAME, (4200, 8400, 21504), "llc", repeat_count=1),
            Row(
                _DISJOINT_NAME,
                (392, 392, 392),
                "reference",
                reference_source="disjoint",
                repeat_count=1,
            ),
        ),
        kind="dimensions",
    ),
    "reference-2": Table(
        "Reference Table II: Caltech-101, by training images per class",
        create_training_size_columns("caltech101", range(5, 31, 5), 50),
        (
            Row(
                "SPM (Lazebnik and others)",
                (None, None, 56.4, None, None, 64.6),
                "spm",
                LAZEBNIK_OVERRIDES,
            ),
            Row("Kernel codebooks (van Gemert and others)", (None, None, None, None, None, 64.16)),
            Row("ScSPM (Yang and others)", (None, None, 67.0, None, None, 73.2), "scspm"),
            Row(_LLC_NAME, (51.15, 59.77, 65.43, 67.74, 70.16, 73.44), "llc"),
            Row("K-SVD as a classifier (Aharon and others)", (49.8, 59.8, 65.2, 68.7, 71.0, 73.2)),
            Row("D-KSVD (Zhang and Li)", (49.6, 59.5, 65.1, 68.6, 71.1, 73.0)),
            Row("LC-KSVD1 (Jiang and others)", (53.5, 61.9, 66.8, 70.3, 72.1, 73.4)),
            Row("LC-KSVD2 (Jiang and others)", (54.0, 63.1, 67.7, 70.5, 72.3, 73.6)),
            *_create_protocol_rows(72.5, 77.9, 79.7, 81.4, 82.3, 83.0),
        ),
        kind="curves",
    ),
    "reference-3": Table(
        "Reference Table III: Scene-15",
        _create_dictionary_size_columns(_SCENES, 200, 400),
        (
            Row("SPM (Lazebnik and others)", (74.5, 74.8), "spm", LAZEBNIK_OVERRIDES),
            Row("Kernel codebooks (van Gemert and others)", (74.3, 76.67)),
            Row("ScSPM (Yang and others)", (None, 80.28), "scspm"),
            Row(_LLC_NAME, (78.5, 80.2), "llc"),
            *_create_protocol_rows(82.8, 83.2),
        ),
    ),
    "reference-4": Table(
        "Reference Table IV: VOC 2007",
        (Column("Average precision", Task("voc2007")),),
        (
            Row(_LLC_NAME, _VOC_LLC, "llc"),
            Row("Best of the 2007 challenge", _VOC_WINNER),
            Row(_DISJOINT_NAME, _VOC_SCHEME, "reference", reference_source="disjoint"),
        ),
        kind="classes",
        classes=_VOC_CLASSES,
    ),
    "reference-confusion": Table(
        "Reference figure 3: confusion on Scene-15",
        _create_dictionary_size_columns(_SCENES, 400),
        (Row(_DISJOINT_NAME, (83.2,), "reference", reference_source="disjoint"),),
        kind="confusion",
    ),
}

_ABLATION_COLUMNS = (
    Column("Caltech-101, 5", Task("caltech101", 5, 50, subset_of=30)),
    Column("Caltech-101, 30", Task("caltech101", 30, 50)),
    Column("Scene-15, 100", _SCENES, {"dictionary_size": 400}),
)
# The LLC authors' demo has this step, which is nearer to the scheme's 8 than the preset's is.
_LLC_DEMO_STEP = {"step": 6}
_FITTED_WEIGHTS = {"reference_descriptor": "fitted"}
_PROTOCOL_ROWS = (
    Row("llc at step 6", (), "llc", _LLC_DEMO_STEP),
    Row("reference", (), "reference"),
    Row("dof=2", (), "reference", {"dof": 2}),
    Row("fitted weights", (), "reference", _FITTED_WEIGHTS),
)
_CHOICE_ROWS = (
    Row("features alone", (), "reference", {"reference_descriptor": "off"}),
    Row("fitted weights on llc", (), "llc", _LLC_DEMO_STEP | _FITTED_WEIGHTS),
    Row("self_match=omit", (), "reference", {"self_match": "omit"}),
)
_ITERATIONS_BY_DICTIONARY = {"rksvd": 10, "ksvd": 10, "kmeans": 20}

_ABLATION_TABLES = {
    "reference-protocols": Table(
        "The reference scheme with and without test images among the references",
        _ABLATION_COLUMNS,
        tuple(
            row._replace(name=f"{source}: {row.name}", reference_source=source)
            for source in REFERENCE_SOURCES
            for row in _PROTOCOL_ROWS
        ),
    ),
    "reference-choices": Table(
        "The features under the descriptor, leaving out the self-match, and another base",
        _ABLATION_COLUMNS,
        tuple(row._replace(reference_source="training") for row in _CHOICE_ROWS),
    ),
    "reference-dictionaries": Table(
        "R-KSVD against K-SVD and k-means, under plain LLC features and under the descriptor",
        _ABLATION_COLUMNS,
        tuple(
            Row(
                f"{name}: {dictionary}",
                method="reference",
                overrides={
                    "dictionary": dictionary,
                    "dictionary_iterations": iteration_count,
                    "reference_descriptor": descriptor,
                },
                reference_source="disjoint",
            )
            for name, descriptor in (("features", "off"), ("descriptor", "mean"))
            for dictionary, iteration_count in _ITERATIONS_BY_DICTIONARY.items()
        ),
    ),
}

TABLES = _PAPER_TABLES | _ABLATION_TABLES
