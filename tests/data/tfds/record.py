"""Has TFDS prepare a small data set with DIV2K's features, splits and layout.

python -m tests.data.tfds.record
"""

import io
from pathlib import Path

import tensorflow_datasets as tfds

from dn50_jax.images import Picture, encode
from tests.helpers import photo

COUNTS = {"train": 3, "validation": 1}


def picture(split, number):
    return photo(20, 24, top=30 * number + 100 * (split == "validation"))


def as_png(pixels):
    return io.BytesIO(encode(Picture(pixels), ".png"))


class Div2k(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("2.0.0")
    BUILDER_CONFIGS = [tfds.core.BuilderConfig(name="bicubic_x8")]

    def _info(self):
        features = {"lr": tfds.features.Image(), "hr": tfds.features.Image()}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(split) for split in COUNTS}

    def _generate_examples(self, split):
        for number in range(COUNTS[split]):
            full = picture(split, number)
            yield number, {"hr": as_png(full), "lr": as_png(full[::8, ::8].copy())}


if __name__ == "__main__":
    # It would otherwise ask Google's bucket about the real DIV2K.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    Div2k(data_dir=Path(__file__).parent, file_format="array_record").download_and_prepare()
