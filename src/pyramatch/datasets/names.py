"""The conventional names of splits, masks and directories that are not classes."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
UNLABELED = "unlabeled"

_SPLIT_BY_KEYWORD = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "development"), VALIDATION),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout", "eval", "evaluation"), TEST),
    **dict.fromkeys(("unlabeled", "unlabelled", "unlabel", "unsorted", "inference"), UNLABELED),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions"), UNLABELED),
}
_CONTAINER_WORDS = {
    *("image", "images", "img", "imgs", "jpg", "jpeg", "png", "data", "dataset", "files", "photos")
}
_FILLER_WORDS = {
    *_CONTAINER_WORDS,
    *("set", "split", "dir", "folder", "part", "batch", "fold", "v", "to", "for", "single"),
    *("public", "private"),
}
_FOLD_WORDS = {"fold", "split", "set", "subset", "part", "partition", "batch", "shard", "cv"}
_AUXILIARY_WORDS = {"extra", "extras", "sample", "samples", "examples", "new"}
_MASK_WORDS = {
    *("mask", "masks", "gt", "groundtruth", "seg", "segmentation", "segmentations", "trimap"),
    *("trimaps", "annotation", "annotations", "label", "labels", "matte", "mattes"),
}
_COMPOUND_KEYWORD = re.compile(r"\b(hold|held|ground|train) (out|truth|val)\b")
_JOINED_FILLER = re.compile(rf"\b({'|'.join(_SPLIT_BY_KEYWORD)})(set|data|dataset|images|imgs)\b")


class SplitName(NamedTuple):
    """A name that contains the keyword of a split."""

    split: str
    #: The other words, without fillers such as "set": ("seg",) for seg_train.
    qualifiers: tuple[str, ...]
    #: Whether the name is the keyword alone.
    is_exact: bool


def fold_text(text: str) -> str:
    """Return `text` in a form that is independent of case and Unicode composition."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


@functools.lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lowercase words and numbers of `name`.

    >>> split_words("HoldOut_testset2")
    ('holdout', 'test', 'set', '2')
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    text = " ".join(re.findall(r"[^\W\d_]+|\d+", fold_text(spaced)))
    return tuple(_JOINED_FILLER.sub(r"\1 \2", _COMPOUND_KEYWORD.sub(r"\1\2", text)).split())


def parse_split_name(name: str) -> SplitName | None:
    """Return the split that `name` mentions, or None unless it mentions exactly one."""
    words = split_words(name)
    splits = {_SPLIT_BY_KEYWORD[word] for word in words if word in _SPLIT_BY_KEYWORD}
    if len(splits) != 1:
        return None
    qualifiers = (word for word in _drop_fillers(words) if word not in _SPLIT_BY_KEYWORD)
    return SplitName(splits.pop(), tuple(qualifiers), len(words) == 1)


def parse_split_value(value: str) -> str | None:
    """Return the split that `value` names without any qualifier, or None."""
    name = parse_split_name(value)
    return name.split if name and not name.qualifiers else None


def select_split_names(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each of `names` that can be the name of one.

    A qualified name needs a counterpart: seg_train has seg_test, and train_station has none.
    """
    parsed = {name: split_name for name in names if (split_name := parse_split_name(name))}
    splits_by_qualifiers: dict[tuple[str, ...], set[str]] = {}
    for split_name in parsed.values():
        splits_by_qualifiers.setdefault(split_name.qualifiers, set()).add(split_name.split)
    return {
        name: split_name.split
        for name, split_name in parsed.items()
        if not split_name.qualifiers or len(splits_by_qualifiers[split_name.qualifiers]) > 1
    }


def is_container_name(name: str) -> bool:
    """Return whether `name` is a generic name for a directory of images, like images_001."""
    words = split_words(name)
    return not _CONTAINER_WORDS.isdisjoint(words) and not _drop_fillers(words)


def is_auxiliary_name(name: str) -> bool:
    """Return whether `name` is that of a container or of additional images, like extra."""
    words = _drop_fillers(split_words(name))
    return is_container_name(name) or (bool(words) and _AUXILIARY_WORDS.issuperset(words))


def is_fold_name(name: str) -> bool:
    """Return whether `name` is that of a numbered subset, like fold_0 or split2."""
    words = split_words(name)
    return not _FOLD_WORDS.isdisjoint(words) and words[-1].isdigit()


def is_shard_name(name: str) -> bool:
    """Return whether `name` can be that of one part of a download, like HAM_images_part_1."""
    words = split_words(name)
    return is_container_name(name) or (
        not _CONTAINER_WORDS.isdisjoint(words) and words[-1].isdigit()
    )


def mentions_mask(name: str) -> bool:
    """Return whether `name` contains a word for a segmentation mask."""
    return not _MASK_WORDS.isdisjoint(split_words(name))


def is_mask_name(name: str) -> bool:
    """Return whether `name` has only words for masks and for a split, like train_masks."""
    words = set(_drop_fillers(split_words(name))) - _SPLIT_BY_KEYWORD.keys()
    return bool(words) and words <= _MASK_WORDS - {"seg"}


def _drop_fillers(words: Iterable[str]) -> list[str]:
    return [word for word in words if word not in _FILLER_WORDS and not word.isdigit()]
