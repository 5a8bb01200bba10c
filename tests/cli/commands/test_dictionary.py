import numpy as np
import pytest
from PIL import Image


@pytest.mark.filterwarnings("always::UserWarning")
def test_codewords_are_plotted_without_unreadable_image(
    run_cli, model_path, stripes_directory, tmp_path
):
    broken_image = tmp_path / "broken.png"
    broken_image.touch()
    output = tmp_path / "plot.png"
    status, stdout, stderr = run_cli(
        "dictionary", model_path, stripes_directory, broken_image, "-o", output
    )
    assert status == 0
    assert "24 codewords of the channel sift" in stdout
    assert "broken.png" in stderr
    with Image.open(output) as plot:
        assert 0.3 < (np.asarray(plot) < 255).mean() < 0.7


def test_unknown_channel_is_usage_error(run_cli, model_path, stripes_directory, tmp_path):
    options = ["-o", tmp_path / "plot.png", "--channel", "x"]
    status, _, stderr = run_cli("dictionary", model_path, stripes_directory, *options)
    assert status == 2
    assert "the channels are sift" in stderr
