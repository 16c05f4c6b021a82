"""Lightning and tf.data receive the same batches as a basic loop over the loader."""

import lightning
import numpy as np
import pytest
import torch
from images import make_images
from lightning.pytorch.callbacks import ModelCheckpoint

import headrace as hr
from headrace import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

SOURCE = hr.ArrayDataset(make_images(14, 6, 6), range(14))
QUIET_TRAINER_OPTIONS = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def make_loader(batch_size=4, **options):
    return hr.Loader(SOURCE, [T.RandomCrop(4)], batch_size, shuffle=True, **options)


def load_expected_labels(epoch_count, batch_size=4):
    loader = make_loader(batch_size)
    return [[labels.tolist() for _, labels in loader] for _ in range(epoch_count)]


class LabelRecorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.seen_labels = []

    def training_step(self, batch):
        self.seen_labels.append(batch[1].tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit_model(loader, root_directory, checkpoint_path=None, callbacks=(), **options):
    model = LabelRecorder()
    trainer = lightning.Trainer(
        max_epochs=3,
        default_root_dir=root_directory,
        callbacks=list(callbacks),
        **QUIET_TRAINER_OPTIONS,
        **options,
    )
    trainer.fit(model, loader, ckpt_path=checkpoint_path)
    return model.seen_labels


def test_lightning_resumes_from_any_step(tmp_path):
    expected = [labels for epoch_labels in load_expected_labels(3) for labels in epoch_labels]
    checkpointer = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    assert fit_model(make_loader(), tmp_path, callbacks=[checkpointer]) == expected
    for step in range(1, 9):
        assert fit_model(make_loader(), tmp_path, tmp_path / f"step={step}.ckpt") == expected[step:], step


def test_lightning_resumes_from_the_end_of_a_shortened_epoch(tmp_path):
    checkpointer = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    expected = [epoch_labels[0] for epoch_labels in load_expected_labels(3)]
    assert fit_model(make_loader(), tmp_path, callbacks=[checkpointer], limit_train_batches=1) == expected
    assert (
        fit_model(make_loader(), tmp_path, tmp_path / "epoch=0.ckpt", limit_train_batches=1) == expected[1:]
    )


def test_lightning_advances_epochs_of_one_batch_on_several_ranks(tmp_path):
    seen_labels = fit_model(make_loader(7, rank=0, world_size=2), tmp_path)
    assert seen_labels == [epoch_labels[0] for epoch_labels in load_expected_labels(3, 7)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tf_dataset_has_the_loaders_length_and_epochs(dtype):
    dataset = make_loader(dtype=dtype, layout="nhwc").to_tf_dataset()
    assert len(dataset) == 4 and dataset.element_spec[0].shape.as_list() == [None, 4, 4, 3]
    assert [[labels.numpy().tolist() for _, labels in dataset] for _ in range(3)] == load_expected_labels(3)


def test_a_tf_dataset_without_labels_yields_only_images():
    images = make_images(3, 6, 6)
    (batch,) = hr.Loader(hr.ArrayDataset(images), None, 3, dtype="uint8", layout="nhwc").to_tf_dataset()
    assert np.array_equal(batch, images)
