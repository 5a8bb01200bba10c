"""The contract of `Head`, for every entry of `HEADS` on each pipeline that it supports."""

import functools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch.config.overrides import apply_overrides
from pyramatch.datasets.folds import FoldPlan
from pyramatch.datasets.targets import Labels
from pyramatch.heads.base import compute_probabilities
from pyramatch.heads.registry import HEADS, list_supported_heads
from pyramatch.storage.state import State
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import fit_pipeline
from pyramatch.training.train import fit_model
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, CLASS_NAMES = make_labeled_stripes(5)
DATA = TrainingData(IMAGES, Labels.from_values(CLASS_NAMES))
TEST_IMAGES, _ = make_labeled_stripes(1, seed=1)
#: A nonlinear kernel, a linear one on pooled codes, dense cells and reference descriptors.
METHODS = ["hsmk", "llc", "vlad", "reference"]


def create_context(method, **overrides):
    return TrainingContext(method, apply_overrides(method, FAST_SETTINGS | overrides), n_jobs=1)


def list_cases(exact_limit):
    """Return the supported combinations of a head's name and a method, with `exact_limit`."""
    return [
        (name, method, exact_limit)
        for method in METHODS
        for name in list_supported_heads(
            create_context(method, exact_limit=exact_limit).config, len(IMAGES)
        )
    ]


IN_MEMORY_CASES = list_cases(exact_limit=len(IMAGES))
CASES = IN_MEMORY_CASES + list_cases(exact_limit=0)


@functools.cache
def fit_case(name, method, exact_limit):
    """Return a fitted head, and the normalized features of `TEST_IMAGES`."""
    model, _ = fit_model(DATA, create_context(method, head=name, exact_limit=exact_limit))
    return model.head, model.compute_blocks(TEST_IMAGES, 1)


def test_cases_cover_every_head():
    assert {name for name, _, _ in IN_MEMORY_CASES} == set(HEADS)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_scores_are_float64_and_do_not_depend_on_the_batch(case):
    head, blocks = fit_case(*case)
    scores = head.compute_scores(blocks, 1)
    assert scores.dtype == np.float64
    assert scores.argmax(axis=1).tolist() == [0, 1, 2]
    last_image = [part.select_rows(slice(2, 3)) for part in blocks]
    assert_array_equal(head.compute_scores(last_image, 2), scores[2:])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_attribution_sums_to_the_score(case):
    head, blocks = fit_case(*case)
    first_image = [part.select_rows(slice(1)) for part in blocks]
    shapes = [(part.cell_count, part.width) for part in head.kernel.parts]
    for class_index, score in enumerate(head.compute_scores(first_image, 1)[0]):
        terms = head.compute_attribution(first_image, class_index)
        assert [part_terms.shape for part_terms in terms] == shapes
        total = head.bias[class_index] + sum(part_terms.sum() for part_terms in terms)
        assert total == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_state_round_trip_preserves_the_head(case):
    head, blocks = fit_case(*case)
    state = head.to_state()
    stored = State(json.loads(json.dumps(state.header)), state.arrays)
    restored = HEADS[stored.header["type"]].from_state(stored, head.kernel, 3)
    assert type(restored) is type(head)
    assert restored.to_state().header == state.header
    assert restored.support_vector_count == head.support_vector_count
    assert_array_equal(restored.compute_scores(blocks, 1), head.compute_scores(blocks, 1))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_from_state_validates_the_shape_of_every_array(case):
    head, _ = fit_case(*case)
    state = head.to_state()
    for name, array in state.arrays.items():
        truncated = State(state.header, state.arrays | {name: array[..., 1:]})
        with pytest.raises(ValueError, match="; expected"):
            type(head).from_state(truncated, head.kernel, 3)


@pytest.mark.parametrize(("name", "method", "exact_limit"), IN_MEMORY_CASES)
def test_score_fold_agrees_with_fit_and_compute_scores(name, method, exact_limit):
    context = create_context(method, head=name, exact_limit=exact_limit)
    fold = FoldPlan.create(DATA.labels, 3, np.random.default_rng(0)).folds[0]
    features = fit_pipeline(DATA, context).features.get_fold_version(fold)
    scores = HEADS[name].score_fold(features, DATA.labels, fold, context.head_context)
    head = HEADS[name].fit(
        features.subset(fold.training), DATA.labels.subset(fold.training), context.head_context
    )
    expected = head.compute_scores(features.subset(fold.testing).blocks, 1)
    # Only `fit` rounds the weights, at most to int8.
    assert_allclose(scores, expected, atol=5e-3)


def test_probabilities_do_not_overflow():
    logits = np.array([[1e4, 0, -1e4]])
    assert compute_probabilities(logits, is_multilabel=False).tolist() == [[1, 0, 0]]
    assert_allclose(compute_probabilities(logits, is_multilabel=True), [[1, 0.5, 0]])
