"""The documentation's examples run, with small settings on small images, and its links resolve."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import typer
from PIL import Image
from scipy.io import savemat
from skimage import data

import pyramatch
from pyramatch.cli.app import app
from pyramatch.config.presets import METHODS
from pyramatch.config.settings import CONSTRAINTS
from pyramatch.descriptors.registry import DESCRIPTORS
from pyramatch.heads.registry import HEADS
from pyramatch.pooling.registry import CODERS
from tests.doc_blocks import ROOT, find_code_blocks
from tests.synthetic_images import make_labeled_stripes, write_stripes

README = ROOT / "README.md"
DOC_PAGES = sorted(ROOT.glob("docs/*.md"))
# Commands that need a benchmark, a cluster or a GPU are only parsed.
PARSE_ONLY = re.compile(r"DIR|evaluate (caltech101|flowers17|scene15|VOC)|--scheduler|--device")


def find_commands(page):
    lines = "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line.split(" > ")[0] for line in lines if line.startswith("pyramatch ")]


def parametrize_pages(predicate):
    pages = [page for page in [README, *DOC_PAGES] if predicate(page)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture
def example_directory(fast_settings, tmp_path, monkeypatch):
    """Change to a directory with the files that the examples name, and speed up every method."""
    for name, method in METHODS.items():
        fast_method = method._replace(overrides=method.overrides | fast_settings)
        monkeypatch.setitem(METHODS, name, fast_method)
    monkeypatch.chdir(tmp_path)
    write_stripes(Path("photos/train"), 8)
    write_stripes(Path("photos/test"), 2, seed=1)
    for seed, name in enumerate(["caltech101", "scene15"], 2):
        write_stripes(Path(name), 30, seed)
    Path("new-photos").mkdir()
    names = ["photo.jpg", "new.jpg", "new-photos/1.jpg", "a.jpg", "b.jpg", "c.jpg"]
    for index, name in enumerate(names):
        Image.fromarray(data.camera()[50 * index :][:100, 200:300]).save(name)
    pyramatch.ImageClassifier().fit(*make_labeled_stripes(3)).save("photos.pyramatch")
    savemat("dictionary.mat", {"B": np.random.default_rng(0).random((128, 20))})


@parametrize_pages(find_commands)
@pytest.mark.usefixtures("example_directory")
def test_shell_examples_succeed(page, run_cli):
    for line in find_commands(page):
        _, name, *arguments = shlex.split(line, comments=True)
        if PARSE_ONLY.search(line):
            typer.main.get_command(app).commands[name].make_context(name, arguments)
        else:
            status, _, stderr = run_cli(name, *arguments)
            assert status == 0, f"{line}\n{stderr}"


# The example of reproducing.md needs benchmark data, so the tests of `reproduce` run it.
@parametrize_pages(lambda page: page.name != "reproducing.md" and find_code_blocks(page, "python"))
@pytest.mark.usefixtures("example_directory")
def test_python_examples_run(page):
    images, labels = make_labeled_stripes(4)
    other_images, other_labels = make_labeled_stripes(30, seed=1)
    namespace = {
        "pyramatch": pyramatch,
        "np": np,
        "distributed": SimpleNamespace(Client=lambda address: None),
        "classifier": pyramatch.load("photos.pyramatch"),
        "images": images,
        "labels": labels,
        "image": other_images[0],
        "new_images": other_images,
        "other_images": other_images,
        "other_labels": other_labels,
    }
    # The examples of architecture.md add entries to the registries.
    with mock.patch.dict(DESCRIPTORS), mock.patch.dict(CODERS), mock.patch.dict(HEADS):
        for block in find_code_blocks(page, "python"):
            exec(block, namespace)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]|²", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [README, ROOT / "CHANGELOG.md", *DOC_PAGES], ids=lambda page: page.name
)
def test_relative_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target), f"{name}#{anchor}"


def test_readme_links_to_every_page():
    text = README.read_text("utf-8")
    assert [page.name for page in DOC_PAGES if f"(docs/{page.name})" not in text] == []


def test_settings_table_lists_every_setting():
    section = (
        (ROOT / "docs/methods.md").read_text("utf-8").split("\n## Settings")[1].split("\n#")[0]
    )
    first_cells = " ".join(re.findall(r"^\| (`[^|]*)\|", section, re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(CONSTRAINTS)


def test_package_table_lists_every_package():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    packages = [path.parent.name for path in ROOT.glob("src/pyramatch/*/__init__.py")]
    assert packages
    assert [name for name in packages if f"\n| `{name}` |" not in text] == []
