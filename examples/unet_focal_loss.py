"""The U-Net of segmentation_models_pytorch, with its focal loss.

Usage: python unet_focal_loss.py DATA_DIRECTORY CLASS_COUNT
The directory contains train/ and val/, each with images/ and masks/.
"""

import sys

import segmentation_models_pytorch as smp

import headrace as hr

if __name__ == "__main__":
    data_directory, class_count = sys.argv[1], int(sys.argv[2])
    # encoder_weights="imagenet" downloads a pretrained encoder.
    model = smp.Unet(
        "mobilenet_v2", encoder_weights=None, decoder_channels=(64, 48, 32, 16, 16), classes=class_count
    )
    overrides = {
        "data.train": f"{data_directory}/train",
        "data.val": f"{data_directory}/val",
        "task.classes": class_count,
        "optimizer.lr": 1e-3,
    }
    # Padded and unlabeled pixels have the label 255.
    loss = smp.losses.FocalLoss("multiclass", ignore_index=255)
    result = hr.train("segment-small", overrides, model=model, loss=loss, nproc=2)
    print(f"mIoU {result['val/miou']:.3f}")
