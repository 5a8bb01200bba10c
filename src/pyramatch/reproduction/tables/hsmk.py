"""Tables 1 to 9 of Le, Kang and Sugimoto, with the values as they print them."""

from pyramatch.reproduction.tables.schema import (
    Column,
    Row,
    Table,
    Task,
    create_training_size_columns,
)

_FLOWERS = Task("flowers17", 40)
_CALTECH = Task("caltech101", 30, 50)
_CALTECH_SIZES = create_training_size_columns("caltech101", range(5, 31, 5), 50)
_SIZE_400 = {"dictionary_size": 400}
_SIZE_800 = {"dictionary_size": 800}
#: Lazebnik, Schmid and Ponce sample a patch every 8 pixels, and use 200 codewords on Caltech-101.
LAZEBNIK_OVERRIDES = {"step": 8, "dictionary_size": 200, "whitening": 0}


def _create_coder_table(
    title: str, task: Task, published: list[float], sparse_repeat_count: int = 3
) -> Table:
    """Return the table of two coders with two kernels, which have the `published` accuracies."""
    rows = (
        Row("Vector quantisation, linear", method="hsmk", overrides={"kernel": "linear"}),
        Row("Vector quantisation, intersection", method="hsmk"),
        Row("Sparse coding, linear", method="hsmk-sc-linear", repeat_count=sparse_repeat_count),
        Row("Sparse coding, intersection", method="hsmk-sc", repeat_count=sparse_repeat_count),
    )
    return Table(
        title,
        (Column("Accuracy", task),),
        tuple(row._replace(published=(value,)) for row, value in zip(rows, published, strict=True)),
    )


TABLES = {
    "hsmk-1": Table(
        "HSMK Table 1: single features on Flowers-17",
        (Column("Accuracy", _FLOWERS),),
        (
            Row("HSV, nearest neighbour (Nilsback and Zisserman)", (43.0,)),
            Row("SIFT-Internal, nearest neighbour (Nilsback and Zisserman)", (55.1,)),
            Row("SIFT-Boundary, nearest neighbour (Nilsback and Zisserman)", (32.0,)),
            Row("HOG, nearest neighbour (Nilsback and Zisserman)", (49.6,)),
            Row("HSV, SVM (Gehler and Nowozin)", (61.3,)),
            Row("SIFT-Internal, SVM (Gehler and Nowozin)", (70.6,)),
            Row("SIFT-Boundary, SVM (Gehler and Nowozin)", (59.4,)),
            Row("HOG, SVM (Gehler and Nowozin)", (58.5,)),
            Row("SIFT, multi-scale learning (Wang and Wang)", (65.3,)),
            Row("HSMK", (72.9,), "hsmk"),
        ),
    ),
    "hsmk-2": Table(
        "HSMK Table 2: SPM and HSMK on Flowers-17",
        (Column("400 words", _FLOWERS, _SIZE_400), Column("800 words", _FLOWERS, _SIZE_800)),
        (Row("SPM", (68.09, 69.12), "spm"), Row("HSMK", (71.76, 72.94), "hsmk")),
    ),
    "hsmk-3": Table(
        "HSMK Table 3: Caltech-101, by training images per class",
        (
            *_CALTECH_SIZES,
            Column("30, no background", _CALTECH._replace(without="BACKGROUND_Google")),
        ),
        (
            Row("Pyramid match (Grauman and Darrell)", (34.8, 44.0, 50.0, 53.5, 55.5, 58.2)),
            Row("Multi-scale learning (Wang and Wang)", (None, None, 61.4)),
            Row(
                "SPM (Lazebnik and others)",
                (None, None, 56.4, None, None, 64.6),
                "spm",
                LAZEBNIK_OVERRIDES,
            ),
            Row("ScSPM (Yang and others)", (None, None, 67.0, None, None, 73.2), "scspm"),
            Row("Nearest neighbours (Boiman and others)", (56.9, None, 72.8, None, None, 79.1)),
            Row("MKL (Gehler and Nowozin)", (42.1, 55.1, 62.3, 67.1, 70.5, 73.7)),
            Row("LP-β (Gehler and Nowozin)", (54.2, 65.0, 70.4, 73.6, 75.7, 77.8)),
            Row("LP-B (Gehler and Nowozin)", (46.5, 59.7, 66.7, 71.1, 73.8, 77.2)),
            Row("HSMK", (50.5, 62.2, 69.0, 72.3, 74.4, 77.3, 78.4), "hsmk"),
        ),
        kind="curves",
    ),
    "hsmk-4": Table(
        "HSMK Table 4: SPM and HSMK on Caltech-101, by training images per class",
        _CALTECH_SIZES,
        (
            Row("SPM, 400 words", (48.18, 58.86, 65.34, 69.35, 71.95, 73.46), "spm", _SIZE_400),
            Row("HSMK, 400 words", (50.68, 61.97, 67.91, 71.35, 73.92, 75.59), "hsmk", _SIZE_400),
            Row("SPM, 800 words", (48.11, 59.70, 66.84, 69.98, 72.62, 75.13), "spm", _SIZE_800),
            Row("HSMK, 800 words", (50.48, 62.17, 68.95, 72.32, 74.36, 77.33), "hsmk", _SIZE_800),
        ),
        kind="curves",
    ),
    "hsmk-5": Table(
        "HSMK Table 5: Scene-15",
        (Column("Accuracy", Task("scene15", 100)),),
        (
            Row("SPM (Lazebnik and others)", (81.4,), "spm", LAZEBNIK_OVERRIDES | _SIZE_400),
            Row("ScSPM (Yang and others)", (80.3,), "scspm"),
            Row("SPM", (79.9,), "spm", _SIZE_400),
            Row("HSMK", (82.2,), "hsmk", _SIZE_400),
        ),
    ),
    "hsmk-6": Table(
        "HSMK Table 6: Caltech-256, by training images per class",
        create_training_size_columns("caltech256", range(15, 31, 15), 25),
        (
            Row("SPM (Griffin and others)", (28.4, 34.2)),
            Row("ScSPM (Yang and others)", (27.7, 34.0), "scspm"),
            Row("MKL (Gehler and Nowozin)", (30.6, 35.6)),
            Row("SPM", (25.3, 31.3), "spm"),
            Row("HSMK", (27.2, 34.1), "hsmk"),
        ),
    ),
    "hsmk-7": Table(
        "HSMK Table 7: MIT-8",
        (Column("Accuracy", Task("mit8", 100, 100), _SIZE_400),),
        (
            Row("GIST (Oliva and Torralba)", (83.7,)),
            Row("Local features (Johnson)", (77.2,)),
            Row("SPM", (85.8,), "spm"),
            Row("HSMK", (88.3,), "hsmk"),
        ),
    ),
    "hsmk-8": _create_coder_table(
        "HSMK Table 8: coders and kernels on Flowers-17", _FLOWERS, [63.53, 72.94, 73.38, 75.0]
    ),
    # A sparse code at every pixel takes minutes for each split.
    "hsmk-9": _create_coder_table(
        "HSMK Table 9: coders and kernels on Caltech-101",
        _CALTECH,
        [65.28, 77.33, 78.93, 80.6],
        sparse_repeat_count=1,
    ),
}
