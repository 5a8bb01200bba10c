import pytest

from pyramatch import ImageClassifier, SettingError


def fit_absent_images(method, overrides):
    """Fit to files that do not exist, so that reading one would raise `ImageError`."""
    ImageClassifier(method, **overrides).fit(["absent.png"] * 2, [0, 1])


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("hsmk", {"max_side": 30, "bin_size": 10}, "bin_size 10 fits within max_side 30"),
        ("fisher", {"dictionary": "kmeans"}, "fisher needs dictionary=gmm, not dictionary=kmeans"),
        ("vlad", {"kernel": "chi2"}, "coder=vlad needs kernel=linear, not kernel=chi2"),
        ("vlad", {"normalization": "image"}, "coder=vlad needs normalization=cell"),
        ("hsmk", {"pooling": "signed-sum"}, "pooling=signed-sum needs kernel=linear"),
        ("hsmk", {"position": 1}, "components=0 needs position=0, not position=1"),
        ("deep", {"resolutions": 2}, "a backbone needs resolutions=1"),
        ("deep", {"coder": "vq"}, "channel global needs coder=fisher or vlad or moments"),
        ("reference", {"reference_descriptor": "fitted", "self_match": "omit"}, "self_match=keep"),
        ("hsmk", {"flips": "auto"}, "flips=auto needs coder=fisher or vlad, not coder=vq"),
        ("vlad", {"dictionary": "l1"}, "flips=auto needs dictionary=kmeans or gmm"),
        ("vlad", {"dictionary_size": 7}, "flips=auto needs an even dictionary_size"),
        ("vlad", {"components": 0, "position": 0}, "flips=auto needs components above 0"),
        ("vlad", {"channels": "patches"}, "flips=auto needs channels other than patches"),
        ("scspm", {"dictionary_size": 20_001}, "dictionary_size of at most 20000, not 20001"),
        ("llc", {"k": 17, "channels": "tone"}, "k is 17, .* only 16 in the channel tone"),
        ("reference", {"k": 1, "dictionary_size": 4}, "n_nonzero is 5, .* is only 4"),
    ],
)
def test_incompatible_settings_are_rejected_before_images_are_read(method, overrides, message):
    with pytest.raises(SettingError, match=message):
        fit_absent_images(method, overrides)


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        (
            "hsmk",
            {"coder": "omp", "components": 8},
            "n_nonzero is 10, .* 8 dimensions with components=8",
        ),
        (
            "hsmk",
            {"dictionary": "ksvd", "channels": "sift,tone"},
            "channel tone has only 2 dimensions",
        ),
        ("hsmk", {"C": 1e300, "exact_limit": 0}, r"C must be from 1e-12 to 1e\+12, not 1e\+300"),
        ("hsmk", {"coder": "lasso", "alpha": 1e-300}, "alpha must be from 1e-12"),
        ("hsmk", {"components": 8, "position": 1e-300}, "position must be 0 or at least 1e-06"),
        ("hsmk", {"levels": 6, "dictionary_size": 99_000}, "limit is 50,000,000"),
        ("deep", {"dictionary_resolutions": 2}, "dictionary_resolutions=auto or 1, not 2"),
        (
            "scspm",
            {"channels": "patches", "coder": "omp", "components": 8},
            "channel patches has only 8 dimensions",
        ),
        ("hsmk", {"step": True}, "step must be an integer"),
        ("hsmk", {"references": "absent.references"}, "this method uses no references"),
    ],
)
def test_untrainable_settings_are_rejected_before_images_are_read(method, overrides, message):
    with pytest.raises(SettingError, match=message):
        fit_absent_images(method, overrides)
