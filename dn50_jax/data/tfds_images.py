"""Reads the images of a prepared TFDS data set through Grain, without TensorFlow."""

import dataclasses
import io
import os
from pathlib import Path
from typing import Any

import cv2
import grain
import numpy as np
from PIL import Image

from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.files import as_path

# DIV2K's full-size image, and the usual name elsewhere.
FEATURES = ("hr", "image")
SPLITS = ("train", "validation")


@dataclasses.dataclass(frozen=True, slots=True)
class TfdsImage(StoredImage):
    location: str
    split: str
    index: int
    encoded: grain.MapDataset = dataclasses.field(compare=False)

    def read(self) -> np.ndarray:
        content = np.frombuffer(self.encoded[self.index], np.uint8)  # type: ignore[arg-type]
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None:
            raise UserError(f"{self.name} is damaged")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def reference(self) -> tuple[str, ...]:
        return self.location, self.name


def read_tfds(name: str) -> list[StoredImage]:
    """`name` is `DATASET[/CONFIG[/VERSION]]` within $TFDS_DATA_DIR, or a folder."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

    folder = _find(name)
    builder = tfds.builder_from_directory(folder)
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(f"{folder} is not ArrayRecord; `tfds build --file_format=array_record`")
    feature = next((key for key in FEATURES if key in builder.info.features), None)
    if feature is None:
        raise UserError(f"{folder} has no feature called {' or '.join(FEATURES)}")

    def encoded_image(record: bytes) -> Any:
        example = tf_example_pb2.Example.FromString(record)
        return example.features.feature[feature].bytes_list.value[0]

    images: list[StoredImage] = []
    for split in (split for split in SPLITS if split in builder.info.splits):
        files = list(map(os.fspath, builder.info.splits[split].filepaths))
        records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(files))
        encoded = records.map(encoded_image)
        sizes = encoded.map(lambda content: Image.open(io.BytesIO(content)).size)
        for index, (width, height) in enumerate(sizes):
            label = f"tfds/{builder.name}/{split}/{index}"
            images.append(TfdsImage(label, height, width, f"tfds:{folder}", split, index, encoded))
    return images


def _find(name: str) -> Path:
    root = as_path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))
    base = as_path(name) if "://" in name or as_path(name).is_absolute() else root / name
    for depth in range(3):
        found = sorted(base.glob("*/" * depth + "dataset_info.json"), key=os.fspath)
        if whole := [path.parent for path in found if "incomplete" not in path.parent.name]:
            return whole[-1]
    raise UserError(
        f"{base} holds no prepared data set; set TFDS_DATA_DIR, "
        f"or run `tfds build {name} --file_format=array_record`"
    )
