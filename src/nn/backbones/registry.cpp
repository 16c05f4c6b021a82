// The table of the built-in backbones, by their recipe names.

#include "distributed/torch_pch.hpp"
#include "nn/backbones/backbone.hpp"
#include "nn/backbones/crnn.hpp"
#include "nn/backbones/vit.hpp"
#include "nn/backbones/yolo_nas.hpp"

namespace headrace {

const Registry<BackboneFactory>& get_backbone_registry() {
  static const Registry<BackboneFactory> registry{
      {"resnet18", "ResNet-18",
       [](Options& options) { return make_resnet_factory(options, {2, 2, 2, 2}, false); }},
      {"resnet34", "ResNet-34",
       [](Options& options) { return make_resnet_factory(options, {3, 4, 6, 3}, false); }},
      {"resnet50", "ResNet-50",
       [](Options& options) { return make_resnet_factory(options, {3, 4, 6, 3}, true); }},
      {"vit_tiny", "a vision transformer of width 192",
       [](Options& options) { return make_vit_factory(options, 192); }},
      {"vit_small", "a vision transformer of width 384",
       [](Options& options) { return make_vit_factory(options, 384); }},
      {"vit_base", "a vision transformer of width 768",
       [](Options& options) { return make_vit_factory(options, 768); }},
      {"dinov2_small", "DINOv2's vision transformer of width 384",
       [](Options& options) { return make_vit_factory(options, 384, VitVariant::dinov2); }},
      {"dinov2_base", "DINOv2's vision transformer of width 768",
       [](Options& options) { return make_vit_factory(options, 768, VitVariant::dinov2); }},
      {"yolo_nas_s", "the backbone of YOLO-NAS-S, for detection",
       [](Options& options) { return make_yolo_nas_factory(options, YoloNasSize::small); }},
      {"yolo_nas_m", "the backbone of YOLO-NAS-M, for detection",
       [](Options& options) { return make_yolo_nas_factory(options, YoloNasSize::medium); }},
      {"yolo_nas_l", "the backbone of YOLO-NAS-L, for detection",
       [](Options& options) { return make_yolo_nas_factory(options, YoloNasSize::large); }},
      {"convnext_tiny", "ConvNeXt-T", make_convnext_factory},
      {"mobilenetv3_small", "MobileNetV3-Small",
       [](Options& options) { return make_mobilenet_factory(options, false); }},
      {"mobilenetv3_large", "MobileNetV3-Large",
       [](Options& options) { return make_mobilenet_factory(options, true); }},
      {"crnn", "convolutions and bidirectional LSTMs, for text recognition", make_crnn_factory},
  };
  return registry;
}

}  // namespace headrace
