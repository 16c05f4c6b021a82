"""Tests text recognition with a custom network."""

import pytest
import reference_data
import reference_text
import torch
from parity import Run, assert_close, make_recipe
from torch import nn

import headrace as hr

CLASS_COUNT = 7


class TextRecognizer(nn.Module):
    def __init__(self, class_count=CLASS_COUNT):
        super().__init__()
        self.columns = nn.Sequential(nn.Conv2d(1, 4, (32, 5), (32, 3), bias=False), nn.BatchNorm2d(4))
        self.lstm = nn.LSTM(4, 3, bidirectional=True)
        self.fc = nn.Linear(6, class_count)

    def compute_logits(self, images):
        return self.fc(self.lstm(self.columns(images)[:, :, 0].permute(2, 0, 1))[0])

    def forward(self, images):
        return self.compute_logits(images)


class TextRecognizerWithLengths(TextRecognizer):
    def forward(self, images, widths):
        return self.compute_logits(images).transpose(0, 1), (widths - 5) // 3 + 1


def make_module_recipe(module, images, directory):
    hr.save_module(module, directory / "custom.pt")
    return make_recipe("text", images, model=str(directory / "custom.pt"))


@pytest.mark.parametrize(
    ("module_class", "batch_size"), [(TextRecognizer, 7), (TextRecognizerWithLengths, 2)]
)
def test_a_custom_network_has_the_gradients_of_pytorch(tmp_path, images, module_class, batch_size):
    torch.manual_seed(0)
    module = module_class()
    recipe = make_module_recipe(module, images, tmp_path) | {"global_batch_size": batch_size}
    run = Run(tmp_path, recipe, "max_steps=1", process_count=3)

    (line_images,), targets = next(reference_data.iterate_batches(recipe))
    logits, widths = module.double().compute_logits(line_images), targets["widths"]
    lengths = (
        -(-widths * len(logits) // line_images.shape[3])
        if module_class is TextRecognizer
        else (widths - 5) // 3 + 1
    )
    reference_text.Text(recipe).compute_ctc_loss(logits.log_softmax(2), lengths, targets["text"]).backward()
    gradients = {name: value.grad for name, value in module.named_parameters()}
    assert_close(run.get_tensors("optimizer.momentum.model."), gradients, 1e-8)
    assert run.evaluate(2)["val/cer"] > 0


def test_a_custom_network_with_the_wrong_class_count_is_rejected(tmp_path, images):
    with pytest.raises(AssertionError, match=r"return \[lines, steps, 7\]"):
        Run(tmp_path, make_module_recipe(TextRecognizer(5), images, tmp_path))
