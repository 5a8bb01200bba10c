from types import SimpleNamespace

import numpy as np

from pyramatch.config.overrides import resolve_settings
from pyramatch.datasets.dataset import load_dataset
from pyramatch.evaluation import evaluate
from pyramatch.evaluation.leakage import Trial
from pyramatch.evaluation.splits import SplitProtocol
from pyramatch.features.cache import NO_CACHE, open_user_cache
from pyramatch.features.channel import Channel
from pyramatch.images import load
from tests.synthetic_images import FAST_SETTINGS


def run_method(dataset, protocol, method, overrides=FAST_SETTINGS, n_jobs=1, **options):
    """Return the `MethodResult` of `method` on the unguarded splits of `protocol`."""
    trials = [Trial(split) for split in protocol.create_splits(dataset)]
    presets = {method: resolve_settings(method, overrides)}
    labels = dataset.encode_labels()
    (result,) = evaluate.run_trials(dataset, labels, trials, presets, n_jobs, **options)
    return result


def test_training_decodes_no_test_image(stripes_directory, monkeypatch):
    decode = load.decode
    fit_model = evaluate.fit_model
    decoded_paths = set()
    path_snapshots = []

    def record_decode(path, *arguments, **options):
        decoded_paths.add(path)
        return decode(path, *arguments, **options)

    def record_fit(*arguments):
        result = fit_model(*arguments)
        path_snapshots.append(decoded_paths.copy())
        return result

    monkeypatch.setattr(load, "decode", record_decode)
    monkeypatch.setattr(evaluate, "fit_model", record_fit)
    dataset = load_dataset(stripes_directory)
    protocol = SplitProtocol(train_per_class=4, test_per_class=3, repeat_count=2)
    run_method(dataset, protocol, "bof")
    first_split, _ = protocol.create_splits(dataset)
    assert len(path_snapshots) == 2
    assert path_snapshots[0] == set(dataset.subset(first_split.training).paths)


def test_only_timed_images_bypass_cache(stripes_directory, monkeypatch):
    resolution_count = 3
    pool = Channel.pool
    pool_calls = []
    monkeypatch.setattr(Channel, "pool", lambda *args: pool_calls.append(1) or pool(*args))
    # This clock advances by 1 for each resolution of an image.
    monkeypatch.setattr(evaluate, "time", SimpleNamespace(perf_counter=lambda: len(pool_calls)))
    dataset = load_dataset(stripes_directory)
    protocol = SplitProtocol(train_per_class=3)

    # Of the 24 images, 5 are timed, and one of those is encoded again as the warm-up.
    scores = []
    for cache, image_count in [(NO_CACHE, 25), (open_user_cache(), 25), (open_user_cache(), 6)]:
        pool_calls.clear()
        result = run_method(dataset, protocol, "hsmk", cache=cache, max_timed_images=5)
        assert len(pool_calls) == resolution_count * image_count
        assert result.seconds_per_image == resolution_count
        scores.append(result.repeats[0].scores)
    assert np.array_equal(scores[1], scores[0])
    assert np.array_equal(scores[2], scores[0])


def test_accuracy_with_shuffled_labels_is_at_chance(stripes_directory):
    # Each label gets every orientation equally often.
    dataset = load_dataset(stripes_directory)._replace(labels=np.array(list("abcd") * 6))
    result = run_method(dataset, SplitProtocol(train_per_class=3, repeat_count=5), "hsmk")
    assert result.metrics.mean_class_accuracy < 0.4


def test_hsmk_accuracy_on_real_scenes(shared_directory):
    dataset = load_dataset(shared_directory / "data" / "scene15-sample")
    overrides = {"step": 2, "dictionary_size": 400}
    result = run_method(dataset, SplitProtocol(train_per_class=30), "hsmk", overrides, n_jobs=-1)
    assert result.metrics.mean_class_accuracy > 0.77
