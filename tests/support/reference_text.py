"""The PyTorch reference model of the `text` task, with packed sequences."""

import torch
from reference_models import ReferenceModel
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import headrace as hr


def mask_padding(features, widths):
    return (
        features
        if widths is None
        else features * (torch.arange(features.shape[3]) < widths[:, None])[:, None, None]
    )


class Crnn(nn.Module):
    def __init__(self, width=64, hidden=256, layers=2):
        super().__init__()
        feature_count = 1
        for layer_number, width_multiplier in enumerate([1, 2, 4, 4, 8, 8, 8], 1):
            kernel_stride_padding = (2, 1, 0) if layer_number == 7 else (3, 1, 1)
            self.add_module(
                f"conv{layer_number}",
                nn.Conv2d(feature_count, width_multiplier * width, *kernel_stride_padding),
            )
            feature_count = width_multiplier * width
            if layer_number in (3, 5, 7):
                self.add_module(f"bn{layer_number}", nn.BatchNorm2d(feature_count))
        self.layer_count = layers
        for layer_number in range(1, layers + 1):
            self.add_module(f"lstm{layer_number}", nn.LSTM(feature_count, hidden, bidirectional=True))
            if layer_number < layers:
                self.add_module(f"linear{layer_number}", nn.Linear(2 * hidden, hidden))
            feature_count = hidden

    def forward(self, images, widths=None):
        """Returns [T, N, features] and the sequence lengths. Without `widths`, padding is not masked."""
        features = mask_padding(images, widths)
        for layer_number in range(1, 8):
            features = getattr(self, f"conv{layer_number}")(features)
            if layer_number in (3, 5, 7):
                features = getattr(self, f"bn{layer_number}")(features)
            if layer_number in (1, 2):
                features = functional.max_pool2d(features, 2)
            if widths is not None:
                widths = widths // 2 if layer_number in (1, 2) else widths - int(layer_number == 7)
            features = mask_padding(features.relu(), widths)
            if layer_number in (4, 6):
                features = functional.max_pool2d(features, 2, (2, 1), (0, 1))
                widths = None if widths is None else widths + 1
        sequence = features.mean(2).permute(2, 0, 1)
        for layer_number in range(1, self.layer_count + 1):
            lstm = getattr(self, f"lstm{layer_number}")
            if widths is None:
                sequence = lstm(sequence)[0]
            else:
                sequence = rnn.pad_packed_sequence(
                    lstm(rnn.pack_padded_sequence(sequence, widths, enforce_sorted=False))[0]
                )[0]
            if layer_number < self.layer_count:
                sequence = getattr(self, f"linear{layer_number}")(sequence)
        return sequence, torch.full([len(images)], len(sequence)) if widths is None else widths


class Text(ReferenceModel):
    def __init__(self, recipe, channel_count=1, class_count=None):
        super().__init__()
        self.alphabet = hr.open(recipe["data"]["train"]).classes
        self.label_by_character = {character: label for label, character in enumerate(self.alphabet, 1)}
        options = {key: value for key, value in recipe["backbone"].items() if key != "name"}
        self.backbone = Crnn(**options)
        self.fc = nn.Linear(2 * options.get("hidden", 256), len(self.alphabet) + 1)

    def compute_ctc_loss(self, log_probs, lengths, texts, **options):
        labels = [
            [self.label_by_character[character] for character in text if character in self.label_by_character]
            for text in texts
        ]
        flat_labels = torch.tensor([label for line in labels for label in line], dtype=torch.long)
        return functional.ctc_loss(
            log_probs, flat_labels, lengths, torch.tensor(list(map(len, labels))), **options
        )

    def forward(self, views, targets):
        sequence, lengths = self.backbone(views[0], targets["widths"])
        log_probs = self.fc(sequence).log_softmax(2)
        return {"loss": self.compute_ctc_loss(log_probs, lengths, targets["text"], zero_infinity=True)}

    @torch.no_grad()
    def recognize_line(self, line, target_text):
        """Returns the predicted text of one unpadded line, its probability, and the CTC loss."""
        sequence, lengths = self.backbone(line[None])
        log_probs = self.fc(sequence).log_softmax(2)
        text = "".join(
            self.alphabet[label - 1] for label in log_probs[:, 0].argmax(1).unique_consecutive() if label
        )
        loss = self.compute_ctc_loss(log_probs, lengths, [text], reduction="sum")
        return text, (-loss).exp().item(), self.compute_ctc_loss(log_probs, lengths, [target_text]).item()


TASKS = {"text": Text}
