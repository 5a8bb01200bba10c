import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch.config.overrides import apply_overrides
from pyramatch.datasets.folds import FoldPlan
from pyramatch.datasets.targets import Labels
from pyramatch.heads.registry import select_head_type
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import fit_pipeline
from pyramatch.training.nested_cv import plan_outer_folds, score_outer_folds
from pyramatch.training.train import fit_model
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABEL_VALUES = make_labeled_stripes(8)
LABELS = Labels.from_values(LABEL_VALUES)
#: Pipelines whose features depend on the labels. Their dictionaries do not.
SUPERVISED_PIPELINES = [
    pytest.param("auto", {}, id="validated weights"),
    pytest.param("hsmk", {"kernel_weights": "learned"}, id="learned weights"),
    pytest.param("llc", {"reference_descriptor": "mean"}, id="mean references"),
    pytest.param("llc", {"reference_descriptor": "fitted"}, id="fitted references"),
]


def create_context(method, overrides):
    return TrainingContext(method, apply_overrides(method, FAST_SETTINGS | overrides))


@pytest.mark.parametrize(("method", "overrides"), SUPERVISED_PIPELINES)
def test_scores_of_fold_do_not_depend_on_its_labels(method, overrides):
    # On separable images, one part would get all of the weight under either set of labels.
    images = list(np.random.default_rng(0).integers(0, 256, (len(IMAGES), 56, 56), np.uint8))
    context = create_context(method, overrides)
    head_type = select_head_type(context.config, len(images))
    plan = FoldPlan(plan_outer_folds(LABELS, context.config, 0).folds[:1])

    def compute_gram_and_scores(labels):
        features = fit_pipeline(TrainingData(images, labels), context, plan=plan).features
        out_of_fold = score_outer_folds(plan, head_type, features, labels, context.head_context)
        return features.get_gram(1), out_of_fold.scores

    wrong_targets = LABELS.targets.copy()
    held_out = plan.folds[0].testing
    wrong_targets[held_out] = (wrong_targets[held_out] + 1) % len(LABELS.classes)
    gram, scores = compute_gram_and_scores(LABELS)
    changed_gram, changed_scores = compute_gram_and_scores(LABELS._replace(targets=wrong_targets))
    # The final model's features do depend on those labels, so reusing them would leak.
    assert not np.allclose(changed_gram, gram)
    assert_array_equal(changed_scores, scores)


@pytest.mark.parametrize(
    ("method", "overrides"),
    [*SUPERVISED_PIPELINES, pytest.param("hsmk", {"exact_limit": 0}, id="out of core")],
)
def test_cross_validation_does_not_change_model(method, overrides):
    data = TrainingData(IMAGES, LABELS)
    context = create_context(method, overrides)
    expected_model, no_scores = fit_model(data, context)
    model, out_of_fold = fit_model(data, context, cross_validate=True)
    assert no_scores.scores.shape == (0, 3)
    assert out_of_fold.fold_count > 0
    assert_array_equal(out_of_fold.scores.argmax(axis=1), LABELS.targets[out_of_fold.indices])
    assert_array_equal(
        model.compute_scores(IMAGES[::4], 1), expected_model.compute_scores(IMAGES[::4], 1)
    )


@pytest.mark.parametrize(("image_count", "fold_count"), [(600, 5), (1500, 2), (3000, 1)])
def test_folds_stop_after_600_held_out_images(image_count, fold_count):
    labels = Labels.from_values(np.arange(image_count) % 3)
    assert len(plan_outer_folds(labels, create_context("bof", {}).config, 0).folds) == fold_count


def test_references_on_learned_kernel_weights_have_no_estimate():
    context = create_context("hsmk", {"kernel_weights": "learned", "reference_descriptor": "mean"})
    _, out_of_fold = fit_model(TrainingData(IMAGES, LABELS), context, cross_validate=True)
    assert out_of_fold.fold_count == 0
