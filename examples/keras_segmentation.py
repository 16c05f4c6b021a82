"""Keras on TFRecords with masks. Usage: python keras_segmentation.py SHARDS CLASSES"""

import sys

import keras

import headrace as hr
from headrace import transforms as T

class_count = int(sys.argv[2])
records = hr.TFRecordDataset(sys.argv[1], num_classes=class_count)
augmentations = [
    T.RandomResizedCrop(32, scale=(0.5, 1)),
    T.RandomZoom(),
    T.RandomRotation(30),
    T.Normalize(0.5, 0.25),
]
losses = {
    # Indices [N, H, W], with 255 at unlabeled pixels and in the corners that a rotation leaves empty.
    None: keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=records.ignore_index),
    # One-hot [N, H, W, classes], where those pixels are all 0.
    class_count: keras.losses.CategoricalCrossentropy(from_logits=True),
}

for one_hot, loss in losses.items():
    loader = hr.Loader(
        records, augmentations, 4, shuffle=True, layout="nhwc", framework="tensorflow", one_hot=one_hot
    )
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((None, None, 3)), keras.layers.Conv2D(class_count, 3, padding="same")]
    )
    model.compile(keras.optimizers.Adam(0.05), loss)
    history = model.fit(loader.to_tf_dataset(), epochs=4, shuffle=False, verbose=0).history
    for epoch, value in enumerate(history["loss"]):
        print(f"epoch {epoch}: {'one-hot' if one_hot else 'indices'}, loss {value:.3f}")
