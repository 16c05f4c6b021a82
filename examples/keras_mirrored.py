"""Keras on two replicas. Usage: python keras_mirrored.py IMAGE_DIRECTORY"""

import sys

import keras
import tensorflow as tf

import headrace as hr
from headrace import transforms as T

# Two logical CPUs simulate two GPUs.
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, 2 * [tf.config.LogicalDeviceConfiguration()])
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

dataset = hr.ImageFolder(sys.argv[1])
train_set, val_set = hr.random_split(dataset, [0.8, 0.2])
normalize = T.Normalize(0.5, 0.25)
# One process feeds all replicas, so this is the global batch.
options = {"batch_size": 16, "layout": "nhwc", "framework": "tensorflow"}
augmentations = [T.RandomResizedCrop(32, scale=(0.5, 1)), T.RandomHorizontalFlip(), normalize]
train_loader = hr.Loader(train_set, augmentations, shuffle=True, **options)
val_loader = hr.Loader(val_set, [T.Resize(36), T.CenterCrop(32), normalize], **options)

keras.utils.set_random_seed(0)
with strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Conv2D(32, 5, strides=2, activation="relu"),
            keras.layers.AveragePooling2D(3),
            keras.layers.Flatten(),
            keras.layers.Dense(len(dataset.classes)),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])


def print_epoch(epoch: int, logs: dict[str, float]) -> None:
    print(f"epoch {epoch}: step {model.optimizer.iterations.numpy()}, accuracy {logs['val_accuracy']:.3f}")


model.fit(
    train_loader.to_tf_dataset(),
    validation_data=val_loader.to_tf_dataset(),
    epochs=4,
    shuffle=False,  # The loader shuffles.
    verbose=0,
    callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=print_epoch)],
)
