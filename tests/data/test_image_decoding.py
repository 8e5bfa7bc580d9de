"""Images of any bit depth, with transparency, or of excessive size."""

import numpy as np
import pytest
from PIL import Image

import nearkin as nk
from nearkin.cli import run_command
from nearkin.data import images


def save_classes(directory, suffix, convert_pixels):
    """Two classes that differ only in brightness, so that scaling each image alone would merge them."""
    generator = np.random.default_rng(0)
    for label, brightness in {"dim": 0.5, "bright": 1}.items():
        (directory / label).mkdir()
        for index in range(6):
            intensities = brightness * generator.uniform(0.8, 1, (4, 4))
            Image.fromarray(convert_pixels(intensities)).save(directory / label / f"{index}{suffix}")


def make_icon(color, intensities):
    """One color throughout, with an opaque diagonal whose direction depends on the intensities."""
    diagonal = np.eye(4) if intensities.max() > 0.6 else np.eye(4)[::-1]
    return np.dstack([np.full((4, 4, 3), color), 255 * diagonal]).astype(np.uint8)


@pytest.mark.parametrize(
    ("suffix", "convert_pixels"),
    [
        (".png", lambda intensities: (intensities * 4095).astype(np.uint16)),
        (".tif", lambda intensities: (30_000 + intensities * 100).astype(np.uint16)),
        (".tif", lambda intensities: (intensities * 1e-4).astype(np.float32)),
        (".tif", lambda intensities: (intensities * 9000 - 20_000).astype(np.float32)),
        (".png", lambda intensities: make_icon(255, intensities)),
        (".png", lambda intensities: make_icon(0, intensities)),
        (".avif", lambda intensities: (intensities * 255).astype(np.uint8)),
    ],
)
def test_classifier_any_pixel_format_separates_classes(tmp_path, suffix, convert_pixels):
    save_classes(tmp_path, suffix, convert_pixels)
    table = nk.read(tmp_path)
    training, test = table[::2], table[1::2]
    model = nk.Classifier(n_neighbors=1, metric="euclidean").fit(training.drop("label"), training["label"])
    model.save(tmp_path / "model.nk")
    assert [nk.load(tmp_path / "model.nk").predict(row)[0] for row in test.iter_slices(1)] == test[
        "label"
    ].to_list()


def test_read_images_white_icon_is_visible(tmp_path):
    Image.fromarray(make_icon(255, np.eye(4))).save(tmp_path / "icon.png")
    np.testing.assert_array_equal(
        images.read_images([str(tmp_path / "icon.png")])[0][..., 0], 255 * np.eye(4)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_read_images_large_image_matches_direct_resize(tmp_path, monkeypatch, dtype):
    pixels = np.add.outer(np.arange(300) / 3, np.arange(300) / 2).astype(dtype)
    Image.fromarray(pixels).save(tmp_path / "a.tif")
    monkeypatch.setattr(images, "_MAX_CONVERTED_PIXELS", 40_000)
    expected = Image.fromarray(pixels.astype(np.float32)).resize((32, 32), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(images.read_images([str(tmp_path / "a.tif")])[0][..., 0], expected, atol=1.5)


def test_read_images_too_many_pixels_raises_unless_limits_are_raised(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(images, "MAX_DECODED_PIXELS", 10)
    save_classes(tmp_path, ".png", lambda intensities: (intensities * 255).astype(np.uint8))
    with pytest.raises(nk.InputError, match="4 × 4 pixels, and the pixel limit is 10"):
        images.read_images(nk.read(tmp_path)["image"].to_list())
    assert run_command(["neighbors", str(tmp_path), "-k", "1", "--limit-factor", "2"]) == 0
    assert run_command(["neighbors", str(tmp_path), "-k", "1"]) != 0
    assert "--limit-factor" in capsys.readouterr().err
