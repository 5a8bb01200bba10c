"""The PASCAL VOC devkit: JPEGImages/ID.jpg, and ImageSets/Main/CLASS_SPLIT.txt for each class."""

import re
from pathlib import Path

from pyramatch.datasets.listing import get_stem, list_files
from pyramatch.datasets.names import TEST, TRAIN
from pyramatch.datasets.options import ExclusionFilter
from pyramatch.datasets.samples import Indicators, ReadLog, Sample
from pyramatch.datasets.targets import ABSENT, PRESENT, UNKNOWN
from pyramatch.datasets.text import check_decoded, read_text
from pyramatch.errors import DataError

_LIST_DIRECTORY = "ImageSets/Main"
_LIST_NAME = re.compile(r"([^.].*)_(train|val|trainval|test)\.txt")
# 0 is for an image whose only objects of the class are difficult.
_INDICATOR_BY_TEXT = {"1": PRESENT, "+1": PRESENT, "-1": ABSENT, "0": UNKNOWN}

#: For each class, the indicator of each image id.
type _SplitLists = dict[str, dict[str, int]]


def find_voc_directory(root: Path) -> Path | None:
    """Return the directory of one year, if `root` is one or contains one as the archive does."""
    patterns = (f"{prefix}{_LIST_DIRECTORY}" for prefix in ("", "VOC*/", "VOCdevkit/VOC*/"))
    years = sorted(path.parents[1] for pattern in patterns for path in root.glob(pattern))
    if len(years) > 1:
        raise DataError(f"{root} contains both {years[0]} and {years[1]}; name one of them")
    return years[0] if years else None


def read_voc(
    root: Path,
    year_directory: Path,
    exclusions: ExclusionFilter,
    encoding: str | None,
    log: ReadLog,
) -> list[Sample]:
    """Return the samples of `year_directory`, with paths relative to `root`.

    The test split is `test` if it has labeled images, and `val` otherwise.
    """
    list_directory = year_directory / _LIST_DIRECTORY
    image_directory = year_directory / "JPEGImages"
    prefix = image_directory.relative_to(root).as_posix()
    names = list_files(image_directory).images if image_directory.is_dir() else []
    path_by_id = {get_stem(name): f"{prefix}/{name}" for name in names}
    lists: dict[str, _SplitLists] = {"train": {}, "val": {}, "trainval": {}, "test": {}}
    for path in sorted(list_directory.iterdir()):
        if match := _LIST_NAME.fullmatch(path.name):
            lists[match[2]][match[1]] = _read_list(path, encoding)
            log.label_files.append(path)
    has_test_images = any(
        indicator != UNKNOWN and image_id in path_by_id
        for indicators in lists["test"].values()
        for image_id, indicator in indicators.items()
    )
    test_name = "test" if has_test_images else "val"
    training_lists = [lists[name] for name in ("train", "val", "trainval") if name != test_name]
    used_lists = [*training_lists, lists[test_name]]
    image_ids = sorted(_get_ids(*used_lists))
    if not image_ids:
        raise DataError(f"{list_directory} has no lists of labels, such as cat_train.txt")

    test_ids = _get_ids(lists[test_name])
    training_ids = _get_ids(*training_lists) if has_test_images else _get_ids(lists["train"])
    if shared_ids := sorted(test_ids & training_ids):
        raise DataError(
            f"{list_directory} lists {shared_ids[0]} both for training and in {test_name}"
        )
    missing_ids = [image_id for image_id in image_ids if image_id not in path_by_id]
    if len(missing_ids) == len(image_ids):
        raise DataError(f"{image_directory} has none of the listed images")
    log.record_omission(missing_ids, "id(s) with no file in JPEGImages", warn=True)

    indicators_by_class: _SplitLists = {}
    for split_lists in used_lists:
        for name, indicators in split_lists.items():
            indicators_by_class.setdefault(name, {}).update(indicators)
    samples = []
    excluded_paths = []
    for image_id in filter(path_by_id.__contains__, image_ids):
        if exclusions.matches(path_by_id[image_id]):
            excluded_paths.append(path_by_id[image_id])
            continue
        label = _get_indicators(image_id, indicators_by_class, list_directory)
        samples.append(Sample(path_by_id[image_id], label, TEST if image_id in test_ids else TRAIN))
    log.record_omission(excluded_paths, "excluded image(s)", warn=False)
    log.layout = f"PASCAL VOC, with the lists of {test_name} as the test split"
    log.declared_classes = set(indicators_by_class)
    log.test_split_name = test_name
    log.is_multilabel = True
    return samples


def _get_ids(*split_lists: _SplitLists) -> set[str]:
    return set().union(*(indicators for lists in split_lists for indicators in lists.values()))


def _get_indicators(image_id: str, lists: _SplitLists, list_directory: Path) -> Indicators:
    classes: dict[int, list[str]] = {PRESENT: [], ABSENT: [], UNKNOWN: []}
    for name, indicators in lists.items():
        if image_id not in indicators:
            raise DataError(
                f"the lists of {name!r} in {list_directory} lack {image_id}; "
                "each class needs 1, -1 or 0 for every image"
            )
        classes[indicators[image_id]].append(name)
    return Indicators(frozenset(classes[PRESENT]), frozenset(classes[UNKNOWN]))


def _read_list(path: Path, encoding: str | None) -> dict[str, int]:
    indicators: dict[str, int] = {}
    for line_number, line in enumerate(read_text(path, encoding).splitlines(), 1):
        if not (fields := line.strip().rsplit(maxsplit=1)):
            continue
        if not line.isascii():
            check_decoded(line, f"{path}, line {line_number}")
        if len(fields) != 2 or fields[1] not in _INDICATOR_BY_TEXT:
            raise DataError(
                f"{path}, line {line_number}: "
                f"expected an image id and then 1, -1 or 0, not {line!r}"
            )
        indicator = _INDICATOR_BY_TEXT[fields[1]]
        if indicators.setdefault(fields[0], indicator) != indicator:
            raise DataError(
                f"{path}, line {line_number}: {fields[0]} has the value {indicator}, "
                f"but {indicators[fields[0]]} on an earlier line"
            )
    return indicators
