"""Reads the layout with a directory for each class, optionally divided into splits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pyramatch.datasets.names import (
    TEST,
    TRAIN,
    UNLABELED,
    fold_text,
    is_auxiliary_name,
    is_container_name,
    is_fold_name,
    parse_split_name,
    parse_split_value,
    select_split_names,
)
from pyramatch.datasets.options import format_option
from pyramatch.datasets.samples import ReadLog, Sample, format_values
from pyramatch.errors import DataError


@dataclass
class _Directory:
    """A directory that has images at some depth."""

    #: Relative to the root, with a trailing slash.
    path: str = ""
    images: list[str] = field(default_factory=list)
    children: dict[str, _Directory] = field(default_factory=dict)

    def iterate_images(self) -> Iterator[str]:
        """Yield the paths of the images at any depth."""
        yield from self.images
        for child in self.children.values():
            yield from child.iterate_images()

    def is_wrapper(self) -> bool:
        """Return whether most images are in subdirectories, unlike those of a class."""
        return 2 * len(self.images) < sum(1 for _ in self.iterate_images())


def read_class_directories(root: Path, images: Sequence[str], log: ReadLog) -> list[Sample]:
    """Return a sample for each of `images`, relative to `root`, that is in a class directory."""
    top = _unwrap_root(_build_tree(images))
    split_by_name = _find_split_directories(root, top)
    parents = [
        (split, _unwrap_split(top.children[name], name) if name else top)
        for name, split in split_by_name.items()
        if split != UNLABELED
    ]
    # Descend through a wrapper that all splits share, as in train/pets/cat and test/pets/cat.
    while len({name for _, parent in parents for name in parent.children}) == 1:
        children = [
            (split, child) for split, parent in parents for child in parent.children.values()
        ]
        if not all(child.is_wrapper() for _, child in children):
            break
        parents = children

    samples = []
    for split, parent in parents:
        excluded_names = split_by_name.keys() if parent is top else ()
        names = [name for name in _select_class_names(parent, split) if name not in excluded_names]
        _check_nested_datasets(root, parent, names)
        for name in names:
            samples += _read_class(parent.children[name], name, split)
    _check_classes(root, samples, images)
    _unify_spellings(samples, log)

    split_names = [name for name, split in split_by_name.items() if name and split != UNLABELED]
    log.layout = "class directories"
    if split_names:
        log.layout += f" in {', '.join(top.children[name].path for name in split_names)}"
    elif top.path:
        log.layout += f" in {top.path}"
    # A single class raises an error later, which makes these warnings redundant.
    if len({sample.label for sample in samples}) > 1:
        labeled_paths = {sample.path for sample in samples}
        unlabeled_paths = [str(root / path) for path in images if path not in labeled_paths]
        log.record_omission(unlabeled_paths, "image(s) in no class directory", warn=True)
        log.class_parents = sorted({top.path, *(parent.path for _, parent in parents)})
    return samples


def _build_tree(images: Iterable[str]) -> _Directory:
    root = _Directory()
    for path in images:
        directory = root
        for name in path.split("/")[:-1]:
            if name not in directory.children:
                directory.children[name] = _Directory(f"{directory.path}{name}/")
            directory = directory.children[name]
        directory.images.append(path)
    return root


def _unwrap_root(directory: _Directory) -> _Directory:
    """Descend through the single directories that an archive puts around its contents."""
    while len(names := [n for n in directory.children if parse_split_value(n) != UNLABELED]) == 1:
        child = directory.children[names[0]]
        split_name = parse_split_name(names[0])
        has_splits = len(set(select_split_names(child.children).values())) > 1
        if not child.is_wrapper() or (split_name and split_name.is_exact and not has_splits):
            break
        directory = child
    return directory


def _unwrap_split(directory: _Directory, name: str) -> _Directory:
    """Descend from the split directory `name` through train/train/ and train/images/."""
    split_name = parse_split_name(name)
    while len(directory.children) == 1:
        ((child_name, child),) = directory.children.items()
        child_split_name = parse_split_name(child_name)
        is_repeated = split_name and child_split_name and child_split_name.split == split_name.split
        if not (is_repeated or is_container_name(child_name)):
            break
        directory = child
    return directory


def _find_split_directories(root: Path, top: _Directory) -> dict[str, str]:
    """Return the split of each child of `top` that is not a class.

    The key "" stands for `top` itself, and is present if its other children are classes.
    """
    class_names = {
        name: {fold_text(child) for child in _unwrap_split(directory, name).children}
        for name, directory in top.children.items()
    }
    splits = select_split_names(top.children)
    # train_augmented/ and final_test/ are splits if they have the classes of another.
    candidates = {name: parsed.split for name in top.children if (parsed := parse_split_name(name))}
    for name, split in candidates.items():
        counterparts = (other for other in candidates if candidates[other] != split)
        if any(len(class_names[name] & class_names[other]) > 1 for other in counterparts):
            splits[name] = split
    unlabeled = {name: split for name, split in splits.items() if split == UNLABELED}
    labeled = {name: split for name, split in sorted(splits.items()) if split != UNLABELED}
    others = [name for name in top.children if name not in splits and not is_auxiliary_name(name)]
    no_splits = {"": "", **unlabeled}
    nested = [name for name in labeled if class_names[name]]
    split_count = len(set(labeled.values()))

    def can_contain_classes(name: str) -> bool:
        return len(class_names[name]) > 1 and not top.children[name].images

    # With cat/, dog/ and test/cat/, the children that are not splits are the training classes.
    other_names = set(map(fold_text, others))
    if nested and all(
        labeled[name] != TRAIN and class_names[name] <= other_names for name in nested
    ):
        return {"": TRAIN, **splits}
    if not others:
        # test1/ and test2/, with images directly in them, are classes.
        return splits if nested or split_count > 1 or len(labeled) == 1 else no_splits
    if split_count < 2:
        # train/{cat,dog} beside queries/ cannot be told from train/{steam,diesel} beside bus/.
        if len(others) == 1 and any(map(can_contain_classes, nested)):
            raise _create_ambiguity_error(root, top, list(labeled), others)
        return no_splits | _find_unlabeled_test_directories(labeled, others)
    if not nested:
        are_exact = all((parsed := parse_split_name(name)) and parsed.is_exact for name in labeled)
        return no_splits if are_exact and split_count == 2 else splits

    shared_classes = set.intersection(*(class_names[name] for name in nested))
    if len(nested) > 1 and shared_classes:
        is_ambiguous = len(others) > 1 and all(
            class_names[name] & shared_classes for name in others
        )
    elif len(others) < 2:
        is_ambiguous = False
    elif not any(map(can_contain_classes, nested)):
        return no_splits
    else:
        is_ambiguous = True
    if is_ambiguous:
        raise _create_ambiguity_error(root, top, list(labeled), others)
    return splits


def _create_ambiguity_error(
    root: Path, top: _Directory, split_names: list[str], other_names: list[str]
) -> DataError:
    return DataError(
        f"in {root / top.path}, {format_values(split_names)} can be splits, or classes like "
        f"{format_values(other_names)}; if they are splits, rename the others to val or test, or "
        f"omit them with {format_option('exclude')}; if they are classes, pass "
        f"{_format_label_pattern(top)}"
    )


def _format_label_pattern(parent: _Directory, skipped_levels: int = 0) -> str:
    """Return the option that takes labels from the directories `skipped_levels` below `parent`."""
    prefix = re.escape(parent.path) + "[^/]+/" * skipped_levels
    return f"{format_option('label_pattern')} '^{prefix}([^/]+)/'"


def _find_unlabeled_test_directories(splits: dict[str, str], others: list[str]) -> dict[str, str]:
    """Return the `splits` like test_images/ beside the classes `others`. A test/ is a class."""
    pattern = re.compile(r"(?i)(set|data|images|imgs)$")
    if any(map(pattern.search, others)):
        return {}
    return {name: UNLABELED for name in splits if splits[name] == TEST and pattern.search(name)}


def _select_class_names(parent: _Directory, split: str) -> list[str]:
    names = [name for name in parent.children if parse_split_value(name) != UNLABELED]
    # Some archives contain a nested duplicate: cat/, dog/, pets/cat/ and pets/dog/.
    names = [name for name in names if not _is_nested_duplicate(parent.children[name], names)]
    # Keras needs a subdirectory around unlabeled test images.
    return [] if split == TEST and list(map(fold_text, names)) == ["unknown"] else names


def _is_nested_duplicate(directory: _Directory, names: Sequence[str]) -> bool:
    """Return whether `directory`, one of `names`, only has subdirectories named as the others."""
    has_same_count = 1 < len(directory.children) == len(names) - 1
    return has_same_count and not directory.images and directory.children.keys() <= set(names)


def _check_nested_datasets(root: Path, parent: _Directory, names: Sequence[str]) -> None:
    """Raise if the supposed classes `names` of `parent` are datasets or folds with classes."""
    nested_splits = (_unwrap_root(parent.children[name]) for name in names)
    candidates = [(top, list(select_split_names(top.children))) for top in nested_splits]
    candidates.append((parent, list(filter(is_fold_name, names))))
    for top, split_names in candidates:
        counts = Counter(
            class_name
            for name in split_names
            for class_name in _unwrap_split(top.children[name], name).children
            if not is_container_name(class_name)
        )
        shared_names = [name for name, count in counts.items() if count > 1]
        if len(shared_names) < 2:
            continue
        remedy = f"pass {root / top.path} as DATA"
        if top is parent:
            remedy = f"pass {_format_label_pattern(parent, skipped_levels=1)}"
        raise DataError(
            f"the classes can be {format_values(names)}, or {format_values(shared_names)} within "
            f"{format_values(split_names)} of {root / top.path}; for the former, pass "
            f"{_format_label_pattern(parent)}, and for the latter, {remedy}"
        )


def _read_class(directory: _Directory, name: str, split: str) -> list[Sample]:
    """Return the samples of the class `name`, which may have splits of its own: cat/train/."""
    # macOS decomposes accents in file names.
    label = unicodedata.normalize("NFC", name)
    splits = {} if split else select_split_names(directory.children)
    if len(set(splits.values())) < 2:
        return [Sample(path, label, split) for path in directory.iterate_images()]
    samples = [Sample(path, label) for path in directory.images]
    for child_name, child in directory.children.items():
        child_split = splits.get(child_name, "").replace(UNLABELED, "")
        samples += [Sample(path, label, child_split) for path in child.iterate_images()]
    return samples


def _check_classes(root: Path, samples: Sequence[Sample], images: Sequence[str]) -> None:
    if all(is_container_name(label) for label in {str(sample.label) for sample in samples}):
        raise DataError(
            f"{root} has no images in class directories, only ones such as {images[0]}; give each "
            "class a subdirectory, add a label file, or take the labels from the paths with "
            f"{format_option('label_pattern')}"
        )


def _unify_spellings(samples: Sequence[Sample], log: ReadLog) -> None:
    """Rename val/Ant to train/ant, unless a split has both spellings."""
    labels_by_key: dict[str, dict[str, list[str]]] = {}
    for split, label in sorted({(sample.split, str(sample.label)) for sample in samples}):
        key = re.sub(r"[\s_-]+", " ", fold_text(label)).strip()
        labels_by_key.setdefault(key, {}).setdefault(split, []).append(label)
    replacements: dict[str, str] = {}
    for labels_by_split in labels_by_key.values():
        if all(len(labels) == 1 for labels in labels_by_split.values()):
            (expected,) = labels_by_split.get(TRAIN) or next(iter(labels_by_split.values()))
            replacements |= {
                label: expected for (label,) in labels_by_split.values() if label != expected
            }
    log.notes += [
        f"the directory {old!r} is the class {new!r}" for old, new in replacements.items()
    ]
    for sample in samples if replacements else ():
        sample.label = replacements.get(str(sample.label), sample.label)
