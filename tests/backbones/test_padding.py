"""An encoder can stretch or crop a padded photo, much as Pillow does with the photo itself."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from uqbench.backbones.padding import is_padded, without_padding
from uqbench.runtime.image_decoding import Decoder

SHADES = np.random.default_rng(0).integers(256, size=(3, 3, 3), dtype=np.uint8)
SIZES = [(400, 300), (300, 400), (500, 210), (301, 300)]
PHOTOS = [Image.fromarray(SHADES).resize(size) for size in SIZES]
PADDED = np.stack([Decoder((3, 150, 200), aspect=4 / 3).pixels(photo) for photo in PHOTOS])


@pytest.mark.parametrize(
    ("padding", "oracle"), [("stretch", Image.Image.resize), ("crop", ImageOps.fit)]
)
def test_a_photo_comes_to_fill_the_frame(padding, oracle):
    expected = np.stack([oracle(photo, (200, 150)) for photo in PHOTOS]).transpose(0, 3, 1, 2)
    actual = 255 * without_padding(torch.from_numpy(PADDED) / 255, padding).numpy()
    assert abs(actual - expected).mean(axis=(1, 2, 3)).max() < 2.5
    np.testing.assert_allclose(actual[0], PADDED[0], atol=0.01)


def test_only_photos_of_other_proportions_are_padded():
    assert is_padded(PADDED).tolist() == [False, True, True, True]


def test_an_image_of_the_bars_own_grey_stays_as_it_is():
    grey = torch.full((1, 1, 4, 5), 128 / 255)
    torch.testing.assert_close(without_padding(grey, "crop"), grey)
