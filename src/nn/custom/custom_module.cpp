#include "nn/custom/custom_module.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <fmt/ranges.h>

#include "core/hash.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/forward_scope.hpp"
#include "nn/custom/unsupported_error.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

std::vector<at::Tensor> run_in_scope(ForwardContext& forward_context, const at::Tensor& images,
                                     const std::function<std::vector<at::Tensor>()>& function) {
  try {
    const ForwardScope scope(forward_context);
    return function();
  } catch (const Error& error) {
    fail_input("{} fails on images of shape {}: {}", forward_context.module_name, images.sizes().vec(),
               error.what());
  }
}

}  // namespace

/// An instance of the module after one probe pass in training mode.
struct CustomModule::ProbeResult {
  std::unique_ptr<ModuleRuntime> runtime;
  ModuleTensors tensors;
  std::vector<at::Tensor> outputs;
  bool uses_unkeyed_rng = false;
};

CustomModule::CustomModule(RuntimeFactory make_runtime, GeneratorSeeder seed_generators, std::string name,
                           const LayerContext& layer_context, const ExampleInput& example_input)
    : make_runtime_(std::move(make_runtime)),
      seed_generators_(std::move(seed_generators)),
      name_(std::move(name)),
      layer_context_(layer_context),
      example_input_(example_input) {
  const ProbeResult distinct_probe = run_probe({1, 2, 3});
  const ProbeResult equal_probe = run_probe({1, 1});
  const size_t evaluation_output_count = run_probe_pass(*equal_probe.runtime, false, {1, 1}).size();
  auxiliary_output_count_ =
      equal_probe.outputs.size() - std::min(evaluation_output_count, equal_probe.outputs.size());
  infer_output_shapes(distinct_probe, equal_probe);
  if (!layer_context.collectives->is_single_process() && layer_context.sync_batch_norm)
    require_independent_samples(distinct_probe, equal_probe);
  require_saved_attributes(*equal_probe.runtime);
}

std::vector<at::Tensor> CustomModule::make_synthetic_inputs(const std::vector<double>& sample_seeds,
                                                            int64_t height, int64_t width,
                                                            const at::TensorOptions& options) const {
  const at::Tensor seeds = at::tensor(sample_seeds).view({-1, 1, 1, 1});
  const at::Tensor element_indices = at::arange(height * width * example_input_.channel_count, at::kDouble)
                                         .view({1, height, width, example_input_.channel_count});
  const at::Tensor images =
      ((element_indices.square() * seeds).sin() * seeds + seeds - 1).permute({0, 3, 1, 2});
  return {images.to(options), at::full({std::ssize(sample_seeds)}, width, options.dtype(at::kLong))};
}

std::vector<at::Tensor> CustomModule::run_probe_pass(ModuleRuntime& runtime, bool training,
                                                     const std::vector<double>& sample_seeds) {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> inputs =
      make_synthetic_inputs(sample_seeds, example_input_.height, example_input_.width,
                            at::device(example_input_.device).dtype(at::kFloat));
  seed_generators_(0);
  rng_.begin_probe(std::ssize(sample_seeds));
  ForwardContext forward_context{
      name_, training ? ForwardContext::Mode::probe : ForwardContext::Mode::evaluation, layer_context_, rng_};
  std::vector<at::Tensor> outputs =
      run_in_scope(forward_context, inputs[0], [&] { return runtime.forward(training, inputs); });
  runtime.restore_buffers();
  return outputs;
}

CustomModule::ProbeResult CustomModule::run_probe(const std::vector<double>& sample_seeds) {
  std::unique_ptr<ModuleRuntime> runtime = make_runtime_();
  const ModuleTensors tensors(runtime->list_tensors());
  tensors.move_tensors(example_input_.device, at::kFloat);
  std::vector<int64_t> versions;
  for (const ModuleTensor& tensor : tensors.tensors()) versions.push_back(tensor.value._version());
  seed_generators_(0);
  const at::Tensor generator_state = at::detail::getDefaultCPUGenerator().get_state();
  std::vector<at::Tensor> outputs = run_probe_pass(*runtime, true, sample_seeds);
  for (size_t index = 0; index < versions.size(); ++index) {
    const ModuleTensor& tensor = tensors.tensors()[index];
    if (tensor.kind == ModuleTensor::Kind::constant && tensor.value._version() != versions[index])
      throw_unsupported_module(
          name_, "it modifies a tensor that checkpoints would not save; make it a persistent buffer");
  }
  return {std::move(runtime), tensors, std::move(outputs),
          !generator_state.equal(at::detail::getDefaultCPUGenerator().get_state())};
}

// An attribute may cache a value, but one that differs after two identical passes is state.
void CustomModule::require_saved_attributes(ModuleRuntime& runtime) {
  run_probe_pass(runtime, true, {1, 1});
  const std::map<std::string, double> previous_values = runtime.read_numeric_attributes();
  run_probe_pass(runtime, true, {1, 1});
  for (const auto& [attribute_name, value] : runtime.read_numeric_attributes()) {
    const auto previous = previous_values.find(attribute_name);
    if (previous != previous_values.end() && std::islessgreater(previous->second, value))
      throw_unsaved_attribute(name_, attribute_name);
  }
}

void CustomModule::infer_output_shapes(const ProbeResult& three_sample_probe,
                                       const ProbeResult& two_sample_probe) {
  const size_t output_count = two_sample_probe.outputs.size() - auxiliary_output_count_;
  if (output_count == 0) throw_unsupported_module(name_, "its forward returns no tensor");
  for (size_t index = 0; index < output_count; ++index) {
    std::vector<int64_t> shape = two_sample_probe.outputs[index].sizes().vec();
    const at::IntArrayRef larger_shape = three_sample_probe.outputs.at(index).sizes();
    const auto [axis, larger_axis] = std::ranges::mismatch(shape, larger_shape);
    if (axis == shape.end() || larger_axis == larger_shape.end() || *axis != 2 || *larger_axis != 3) {
      throw_unsupported_module(name_,
                               fmt::format("it returns a tensor of shape {} for 2 images, and {} for 3; each "
                                           "output needs one batch axis",
                                           shape, larger_shape.vec()));
    }
    batch_axes_.push_back(axis - shape.begin());
    shape.erase(axis);
    output_shapes_.push_back(std::move(shape));
  }
}

// Both probes start with the same sample, so its outputs must match.
void CustomModule::require_independent_samples(const ProbeResult& distinct_probe,
                                               const ProbeResult& equal_probe) const {
  const auto compute_distance = [](const at::Tensor& a, const at::Tensor& b) {
    return (a.to(at::kDouble) - b.to(at::kDouble)).norm().item<double>();
  };
  bool mixes_samples = false;
  for (size_t index = 0; !equal_probe.uses_unkeyed_rng && index < batch_axes_.size(); ++index) {
    const auto select_sample = [&](const ProbeResult& probe, int64_t sample_index) {
      return probe.outputs[index].select(batch_axes_[index], sample_index);
    };
    const at::Tensor first_output = select_sample(distinct_probe, 0);
    const double tolerance = 1e-2 * compute_distance(first_output, select_sample(distinct_probe, 1)) +
                             1e-3 * compute_distance(first_output, first_output * 0);
    mixes_samples =
        mixes_samples || compute_distance(first_output, select_sample(equal_probe, 0)) > tolerance;
  }
  for (size_t index = 0; index < equal_probe.tensors.tensors().size(); ++index) {
    const ModuleTensor& tensor = equal_probe.tensors.tensors()[index];
    mixes_samples =
        mixes_samples || (tensor.kind == ModuleTensor::Kind::buffer &&
                          compute_distance(distinct_probe.tensors.tensors()[index].value, tensor.value) > 0);
  }
  if (!mixes_samples) return;
  throw_unsupported_module(
      name_,
      "it computes batch statistics without torch's batch norm, so the result would depend on the number "
      "of processes; use batch norm or a single process, or set sync_batch_norm=false");
}

void CustomModule::begin_step(const BatchPosition& batch_position) {
  is_in_step_ = true;
  rng_.begin_step(batch_position);
  seed_generators_(compute_step_seed(batch_position));
}

void CustomModule::finish_step() {
  is_in_step_ = false;
  for (const std::unique_ptr<ModuleRuntime>& runtime : runtimes_) runtime->restore_buffers();
}

bool CustomModule::restore_step_modes() {
  if (!std::exchange(has_run_outside_step_, false)) return false;
  for (const auto& [runtime, training] : step_modes_) runtime->set_training(training);
  return true;
}

uint64_t CustomModule::hash_attributes() {
  Hasher hasher;
  for (const auto& runtime : runtimes_) hasher.add(as_bytes(runtime->serialize_attributes()));
  return hasher.value();
}

uint64_t CustomModule::hash_generators() {
  Hasher hasher;
  for (const at::Device device : {at::Device(at::kCPU), example_input_.device}) {
    const at::Tensor state = at::globalContext().defaultGenerator(device).get_state();
    hasher.add(ByteSpan(state.const_data_ptr<uint8_t>(), state.numel()));
  }
  return hasher.add(as_bytes(runtimes_.at(0)->serialize_generators())).value();
}

ForwardContext CustomModule::begin_pass(ModuleRuntime& runtime, bool training, int64_t row_count) {
  const ForwardContext::Mode mode = !training       ? ForwardContext::Mode::evaluation
                                    : row_count > 0 ? ForwardContext::Mode::training
                                                    : ForwardContext::Mode::dummy_batch;
  if (training) rng_.begin_pass(std::max<int64_t>(row_count, 1));
  if (is_in_step_) step_modes_[&runtime] = training;
  has_run_outside_step_ = has_run_outside_step_ || !is_in_step_;
  // Evaluation batches do not depend on the world size, so neither do their random numbers.
  if (!is_in_step_ && !is_tracing()) seed_generators_(0);
  return {name_, mode, layer_context_, rng_};
}

// Few modules accept an empty batch, so a synthetic sample replaces it.
std::vector<at::Tensor> CustomModule::replace_empty_batch(const std::vector<at::Tensor>& inputs) const {
  const at::Tensor& images = inputs.at(0);
  if (images.size(0) > 0) return inputs;
  const bool has_size = images.size(2) > 0 && images.size(3) > 0;
  return make_synthetic_inputs({1}, has_size ? images.size(2) : example_input_.height,
                               has_size ? images.size(3) : example_input_.width, images.options());
}

at::Tensor CustomModule::compute_loss(ModuleRuntime& runtime, const at::Tensor& images,
                                      const at::Tensor& targets) {
  ForwardContext forward_context = begin_pass(runtime, /*training=*/true, images.size(0));
  const std::vector inputs{replace_empty_batch({images}).front(), targets};
  const std::vector<at::Tensor> results =
      run_in_scope(forward_context, inputs[0], [&] { return runtime.compute_loss(inputs); });
  const int weight = images.size(0) > 0 ? 1 : 0;
  const at::Tensor counts = results.at(1) * weight;
  layer_context_.collectives->all_reduce_in_place(counts);
  return (results[0] * weight / counts.clamp_min(1)).sum();
}

void CustomModule::freeze_batch_norms(const std::vector<std::string>& parameter_names) {
  for (const auto& runtime : runtimes_) runtime->freeze_batch_norms(parameter_names);
}

std::vector<at::Tensor> CustomModule::forward(ModuleRuntime& runtime, bool training,
                                              const std::vector<at::Tensor>& inputs) {
  const int64_t row_count = inputs.at(0).size(0);
  ForwardContext forward_context = begin_pass(runtime, training, row_count);
  // Without grad mode, torch.nn's transformers use fused operators that ONNX does not support.
  const at::AutoGradMode grad_mode_guard(at::GradMode::is_enabled() || is_tracing());
  const std::vector<at::Tensor> nonempty_inputs = replace_empty_batch(inputs);
  std::vector<at::Tensor> outputs = run_in_scope(forward_context, nonempty_inputs[0],
                                                 [&] { return runtime.forward(training, nonempty_inputs); });
  outputs.resize(std::min(outputs.size(), batch_axes_.size()));
  for (size_t index = 0; index < outputs.size(); ++index) {
    at::Tensor& output = outputs[index];
    // A `squeeze()` without arguments also removes a batch axis of size 1.
    if (row_count <= 1 && output.dim() == std::ssize(output_shapes_[index])) {
      output = output.unsqueeze(0);
    } else if (batch_axes_[index] > 0) {
      output = output.movedim(batch_axes_[index], 0);
    }
    if (row_count == 0) output = output.narrow(0, 0, 0);
  }
  return outputs;
}

}  // namespace headrace
