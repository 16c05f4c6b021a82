#include "train/engine/frozen_teacher.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/layers/segmentation_ops.hpp"
#include "train/checkpoint/transferable_weights.hpp"
#include "train/config/preprocessing.hpp"
#include "train/engine/device_context.hpp"
#include "train/engine/normalization.hpp"

namespace headrace {
namespace {

/// Returns a value that depends on the float32 bits of `tensors`, and not on their device.
int64_t compute_checksum(const TensorMap& tensors) {
  uint64_t checksum = 0;
  for (const auto& [name, tensor] : tensors)
    checksum = mix_bits(
        checksum + tensor.detach().to(at::kCPU, at::kFloat).flatten().view(at::kInt).sum().item<int64_t>());
  return static_cast<int64_t>(checksum);
}

}  // namespace

FrozenTeacher load_frozen_teacher(const EngineConfig& config, const RunInfo& run_info,
                                  DeviceContext& device_context,
                                  const std::function<InferenceRunner(const RunInfo&)>& load_model) try {
  const ProcessGroup& group = device_context.group();
  const std::string& weights = config.teacher->weights;
  const ConfigNode preprocessing =
      parse_yaml(group.broadcast(to_yaml(group.rank() == 0 && !weights.empty() ? read_preprocessing(weights)
                                                                               : ConfigNode())),
                 weights);
  const std::optional<int> side = config.task.teacher_image_size
                                      ? config.task.teacher_image_size
                                      : Options(preprocessing).get_optional<int>("image_size", "");
  const int channel_count = run_info.dataset_info.channel_count;
  const InferenceRunner run_inference =
      load_model({.dataset_info = {.class_count = 1, .channel_count = channel_count},
                  .global_batch_size = run_info.global_batch_size,
                  .seed = run_info.seed,
                  .device = run_info.device,
                  .view_size = side ? Size{*side, *side} : run_info.view_size});

  // If the weights record no normalization, the teacher receives the student's.
  const bool converts_normalization =
      preprocessing.find("mean") != nullptr && run_info.normalization.find("mean") != nullptr;
  const Normalization source(run_info.normalization, channel_count);
  const Normalization target(converts_normalization ? preprocessing : run_info.normalization, channel_count);
  const at::TensorOptions options =
      at::device(device_context.device()).dtype(device_context.get_weight_dtype());
  const at::Tensor scale = (source.deviation / target.deviation).to(options);
  const at::Tensor shift = ((source.mean - target.mean) / target.deviation).to(options);

  FrozenTeacher teacher{.supports_cuda_graph = !config.teacher->custom_backbone};
  const Backbone* backbone = nullptr;
  run_inference([&](Task& task) {
    const TransferableWeights network(task);
    backbone = network.backbone;
    teacher.checksum = compute_checksum(network.tensors);
  });
  teacher.feature_count = backbone->features();
  teacher.compute_features = [=](const at::Tensor& images) {
    at::Tensor features = images.new_zeros({0, backbone->features()});
    if (images.size(0) == 0) return features;
    at::Tensor pixels = at::addcmul(shift, images, scale);
    if (side && (images.size(2) != *side || images.size(3) != *side))
      pixels = resize_feature_maps(pixels, *side, *side, UpsampleMode::antialiased_bicubic);
    run_inference([&](Task& /*task*/) {
      features =
          backbone->forward(pixels.to(images.scalar_type()).contiguous(at::MemoryFormat::ChannelsLast));
    });
    return features;
  };
  return teacher;
} catch (const InputError& error) {
  fail_input("teacher: {}", error.what());
}

}  // namespace headrace
