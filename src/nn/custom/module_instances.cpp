#include <fmt/ranges.h>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/custom_module.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

/// Extends `Base` with its own instance of a CustomModule.
template <class Base>
class InstanceBase : public Base, public ModuleInstance {
 public:
  explicit InstanceBase(std::shared_ptr<CustomModule> module)
      : module_(std::move(module)), runtime_(module_->add_runtime()), tensors_(runtime_.list_tensors()) {
    tensors_.move_tensors(at::kCPU, at::kFloat);
    tensors_.register_in(*this);
  }

  const ModuleTensors& get_module_tensors() const final { return tensors_; }

 protected:
  const CustomModule& module() const { return *module_; }

  std::vector<at::Tensor> run_module(const std::vector<at::Tensor>& inputs) const {
    move_constants(inputs.at(0));
    return module_->forward(runtime_, this->is_training(), inputs);
  }

  void move_constants(const at::Tensor& images) const {
    tensors_.move_constants(images.device(), at::promote_types(images.scalar_type(), at::kFloat));
  }

  std::shared_ptr<CustomModule> module_;
  ModuleRuntime& runtime_;

 private:
  ModuleTensors tensors_;
};

class ModelInstance : public InstanceBase<ProbedModel> {
 public:
  using InstanceBase::InstanceBase;

  const CustomModule& get_custom_module() const override { return module(); }
  std::vector<at::Tensor> forward(const std::vector<at::Tensor>& inputs) const override {
    return run_module(inputs);
  }
  bool has_loss() const override { return runtime_.has_loss(); }
  at::Tensor compute_loss(const at::Tensor& images, const at::Tensor& targets) const override {
    move_constants(images);
    return module_->compute_loss(runtime_, images, targets);
  }
};

class BackboneInstance : public InstanceBase<Backbone> {
 public:
  using InstanceBase::InstanceBase;

  at::Tensor forward(const at::Tensor& images) const override {
    const at::Tensor last_output = run_module({images}).back();
    return last_output.dim() == 4 ? global_average_pool(last_output) : last_output;
  }

  int64_t features() const override {
    const std::vector<int64_t>& last_shape = module().output_shapes().back();
    if (last_shape.size() == 1 || last_shape.size() == 3) return last_shape[0];
    throw_unexpected_outputs("[N, features], or feature maps [N, C, H, W]");
  }

  // The module keeps its strides, because it does not declare which of its layers could be dilated.
  std::vector<FeatureInfo> enable_feature_maps(int /*output_stride*/) override {
    constexpr size_t stage_count = 4;
    const auto& output_shapes = module().output_shapes();
    std::vector<FeatureInfo> feature_info;
    for (size_t index = 0; index < output_shapes.size(); ++index) {
      const int stride = output_shapes[index].size() == 3 ? infer_stride(output_shapes[index]) : 0;
      if (stride == 0 || (!feature_info.empty() && stride < feature_info.back().stride)) feature_info.clear();
      if (stride >= 4) feature_info.push_back({output_shapes[index][0], stride});
    }
    if (feature_info.size() < stage_count) {
      throw_unexpected_outputs(
          "a list of feature maps [N, C, H, W] whose last four have strides of 4 or more, like a timm model "
          "with features_only=True");
    }
    feature_info.erase(feature_info.begin(), feature_info.end() - stage_count);
    feature_map_count_ = stage_count;
    return feature_info;
  }

  std::vector<at::Tensor> forward_feature_maps(const at::Tensor& images) const override {
    std::vector<at::Tensor> feature_maps = run_module({images});
    feature_maps.erase(feature_maps.begin(), feature_maps.end() - feature_map_count_);
    for (at::Tensor& feature_map : feature_maps) feature_map = make_channels_last(feature_map);
    return feature_maps;
  }

 private:
  /// Returns the power-of-two stride of a feature map of shape [C, H, W] for the example input, or 0 if no
  /// such stride matches its size.
  int infer_stride(const std::vector<int64_t>& map_shape) const {
    const CustomModule::ExampleInput& example = module().example_input();
    // Padding determines how a size is rounded, and may reduce it further.
    const auto matches_stride = [](int64_t map_size, int64_t image_size, int stride) {
      return std::abs(static_cast<double>(map_size) - static_cast<double>(image_size) / stride) <
             std::max(1.0, 0.3 * static_cast<double>(image_size) / stride);
    };
    for (int stride = 1; stride <= 256; stride *= 2) {
      if (matches_stride(map_shape[1], example.height, stride) &&
          matches_stride(map_shape[2], example.width, stride))
        return stride;
    }
    return 0;
  }

  [[noreturn]] void throw_unexpected_outputs(std::string_view expected) const {
    fail_input("{} returns {} for each image of {}x{} pixels; this task needs a backbone that returns {}",
               module().name(), fmt::join(module().output_shapes(), ", "), module().example_input().width,
               module().example_input().height, expected);
  }

  int64_t feature_map_count_ = 0;
};

}  // namespace

std::shared_ptr<Backbone> make_custom_backbone(std::shared_ptr<CustomModule> module) {
  return std::make_shared<BackboneInstance>(std::move(module));
}

std::shared_ptr<CustomModel> make_custom_model(std::shared_ptr<CustomModule> module) {
  return std::make_shared<ModelInstance>(std::move(module));
}

}  // namespace headrace
