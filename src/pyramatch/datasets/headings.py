"""The conventional headings of the columns of a label file."""

import functools
import re

from pyramatch.datasets.names import fold_text

# All are in the form that `normalize_heading` returns.
PATH_HEADINGS = {
    *("path", "filepath", "imagepath", "imgpath", "file", "imagefile", "image", "img", "photo"),
    *("picture", "fname"),
}
#: These are the path only if no other column is.
ID_HEADINGS = {"id", "name"}
LABEL_HEADINGS = {"label", "class", "category", "target", "diagnosis", "species"}
#: These are the label only if no other column is, and if their values repeat.
NOTE_HEADINGS = {"note", "remark", "comment", "description", "text", "caption"}
#: From the outermost unit to the innermost.
NESTED_GROUP_HEADINGS = ("patient", "subject", "case", "specimen", "slide")
GROUP_HEADINGS = {"group", *NESTED_GROUP_HEADINGS, "batch"}
#: Every value in these columns must be a split.
STRICT_SPLIT_HEADINGS = {"split", "partition"}
SPLIT_HEADINGS = {
    *STRICT_SPLIT_HEADINGS,
    "set",
    "subset",
    "part",
    "dataset",
    "fold",
    "phase",
    "usage",
}
_KNOWN_HEADINGS = PATH_HEADINGS | ID_HEADINGS | LABEL_HEADINGS | GROUP_HEADINGS | SPLIT_HEADINGS


@functools.lru_cache(maxsize=4096)
def normalize_heading(heading: str) -> str:
    """Return `heading` without case, punctuation and suffixes such as "_id" or " name".

    >>> normalize_heading("File Names"), normalize_heading("categories")
    ('file', 'category')
    """
    word = re.sub(r"[\W_]", "", fold_text(heading))
    if word in _KNOWN_HEADINGS:
        return word
    word = word.replace("categories", "category").replace("diagnoses", "diagnosis")
    if word in _KNOWN_HEADINGS:
        return word
    return re.sub(r"(?<=.)(ids?|idx|index|names?|number|no|(?<=ss)es|s)$", "", word)


def is_known_heading(heading: str) -> bool:
    """Return whether `heading` is a conventional one."""
    return normalize_heading(heading) in _KNOWN_HEADINGS


def is_code_heading(heading: str) -> bool:
    """Return whether `heading` is that of a numeric code, like class_id."""
    return re.search(r"(ids?|idx|index|number|no)\W*$", fold_text(heading)) is not None


def is_index_heading(heading: str) -> bool:
    """Return whether `heading` is one that pandas or R gives to the row numbers."""
    return re.fullmatch(r"|unnamed: \d+|index|level_0|x|\.\.\.1|#", fold_text(heading)) is not None
