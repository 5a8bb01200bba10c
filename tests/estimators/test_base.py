"""The parameters of the image estimators, and their support of scikit-learn's tools."""

import dataclasses
import inspect
import io
import pickle
import re
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from pyramatch import ImageClassifier, ImageEncoder, SettingError
from pyramatch.coding.base import Coder
from pyramatch.coding.neighbors.index import AtomIndex
from pyramatch.config.settings import CONSTRAINTS, Settings
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(6)
SETTING_NAMES = [field.name for field in dataclasses.fields(Settings)]
OTHER_PARAMETERS = ["method", "references", "n_jobs", "client", "device", "random_state"]

parametrize_estimator = pytest.mark.parametrize("estimator_type", [ImageClassifier, ImageEncoder])


def parse_docstring_section(estimator_type, heading):
    """Return the type of each entry by its name, in the section `heading` of the docstring."""
    section = inspect.getdoc(estimator_type).split(f"\n\n{heading}\n")[1].split("\n\n")[0]
    return dict(re.findall(r"^(\w+) : (.+)$", section, re.MULTILINE))


def list_pickled_types(root):
    """Return the types of the objects that a pickle of `root` contains, except built-in ones."""
    types = set()

    class RecordingPickler(pickle.Pickler):
        def reducer_override(self, obj):
            types.add(type(obj))
            return NotImplemented

    RecordingPickler(io.BytesIO()).dump(root)
    return types


@parametrize_estimator
def test_signature_has_a_keyword_parameter_for_each_setting(estimator_type):
    # The code object is what editors and type checkers see. `__signature__` cannot alter it.
    code = estimator_type.__init__.__code__
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    assert list(names) == OTHER_PARAMETERS + SETTING_NAMES
    defaults = estimator_type.__init__.__kwdefaults__
    assert {defaults[name] for name in SETTING_NAMES} == {None}


@parametrize_estimator
def test_constructor_stores_each_argument_under_its_own_name(estimator_type):
    arguments = {name: object() for name in OTHER_PARAMETERS + SETTING_NAMES}
    assert estimator_type(**arguments).get_params() == arguments


@pytest.mark.parametrize("name", SETTING_NAMES)
def test_annotation_matches_the_constraint(name):
    constraint = CONSTRAINTS[name]
    members = get_args(inspect.signature(ImageClassifier).parameters[name].annotation)
    literals = [
        value for member in members if get_origin(member) is Literal for value in get_args(member)
    ]
    # A registry can grow, so its names are annotated as `str`.
    is_registry = isinstance(constraint.choices, dict)
    assert literals == ([] if is_registry else list(constraint.choices))
    assert (str in members) == bool(is_registry or constraint.subset_of or constraint.text)
    assert (bool in members) == ("on" in constraint.choices)
    assert (int in members) == bool(constraint.integer_range)
    assert (float in members) == bool(constraint.real_range or constraint.accepts_positive)


@parametrize_estimator
def test_docstring_lists_the_parameters_that_are_not_settings(estimator_type):
    assert list(parse_docstring_section(estimator_type, "Parameters")) == OTHER_PARAMETERS


def test_docstring_lists_every_setting_with_its_choices():
    types = parse_docstring_section(ImageClassifier, "Other Parameters")
    assert list(types) == SETTING_NAMES
    documented_choices = {name: re.findall(r'"(.+?)"', text) for name, text in types.items()}
    assert documented_choices == {name: list(CONSTRAINTS[name].choices) for name in SETTING_NAMES}


@parametrize_estimator
def test_docstring_lists_the_fitted_attributes(estimator_type):
    estimator = estimator_type("bof", **FAST_SETTINGS).fit(IMAGES, LABELS)
    attributes = {name for name in vars(estimator) if name.endswith("_")}
    assert set(parse_docstring_section(estimator_type, "Attributes")) == attributes


@parametrize_estimator
def test_clone_and_repr_include_the_settings(estimator_type):
    estimator = estimator_type("spm", step=5).set_params(C=2.0)
    assert clone(estimator).get_params() == estimator.get_params()
    assert repr(estimator) == f"{estimator_type.__name__}(C=2.0, method='spm', step=5)"


def test_grid_search_varies_methods_and_settings():
    grid = {"method": ["bof", "hsmk"], "dictionary_size": np.array([1, 24])}
    search = GridSearchCV(ImageClassifier(**FAST_SETTINGS), grid, cv=2, scoring="neg_log_loss")
    assert search.fit(IMAGES, LABELS).best_estimator_.settings_["dictionary_size"] == 24


def test_pickle_round_trip_preserves_the_scores(classifier):
    expected = classifier.decision_function(IMAGES)
    assert_array_equal(pickle.loads(pickle.dumps(classifier)).decision_function(IMAGES), expected)


def test_pickle_omits_the_coders_whose_layout_depends_on_the_processor():
    def contains_coder(root):
        return any(issubclass(cls, Coder | AtomIndex) for cls in list_pickled_types(root))

    classifier = ImageClassifier("bof", **FAST_SETTINGS).fit(IMAGES, LABELS)
    classifier.predict(IMAGES[:1])
    (channel,) = classifier._model.extractor.channels
    # This is what prediction has cached, so the test can detect it.
    assert contains_coder(
        channel.pooling.coder.create_pooler_factory(channel.config.points, channel.parameters, 1)
    )
    assert not contains_coder(classifier)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "hsmkk"}, "did you mean hsmk"),
        ({"stride": 2}, "unknown setting 'stride'"),
        ({"step": 0}, "step must be an integer from 1"),
        ({"step": 1.5}, "step must be"),
        ({"C": float("nan")}, "auto or a positive number"),
        ({"kernel": "rbf"}, "intersection or chi2 or linear"),
        ({"bin_size": 100}, "no patch"),
        ({"method": "llc", "dictionary_size": 4}, "k is 5, but dictionary_size is only 4"),
        ({"method": "spm", "dictionary": "ksvd", "dictionary_size": 4}, "n_nonzero is 10, but"),
        ({"channels": "sift,colour"}, "channels must be one or more of sift,coarse"),
        ({"channels": ""}, "channels must be"),
        ({"backbone": 3}, "backbone must be a name or a path"),
        ({"kernel": "chi2"}, "coder=fisher needs kernel=linear"),
        ({"normalization": "image"}, "coder=fisher needs normalization=cell"),
        ({"dictionary": "kmeans"}, "coder=fisher needs dictionary=gmm"),
        ({"dictionary_size": 7}, "even dictionary_size, not dictionary_size=7; or set flips=off"),
        ({"coder": "llc"}, "flips=auto needs coder=fisher or vlad"),
        ({"components": 0}, "components=0 needs position=0, not position=1.5"),
        ({"method": "hsmk", "channels": "global", "resolutions": 1}, "channel global needs coder="),
        ({"method": "deep", "resolutions": 2}, "a backbone needs resolutions=1"),
        ({"alpha": 0}, "alpha must be a positive number"),
        ({"sharpen": -1}, "sharpen must be a number from 0 to 100"),
        ({"n_jobs": 0}, "number of jobs"),
        ({"random_state": -1}, "seed"),
    ],
)
def test_invalid_parameter_raises_setting_error(parameters, message):
    with pytest.raises(SettingError, match=message):
        ImageClassifier(**parameters).fit(IMAGES, LABELS)
