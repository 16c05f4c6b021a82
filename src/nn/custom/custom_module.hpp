#pragma once

// This header wraps a user's PyTorch module as a backbone or as a task's complete model.

#include "nn/backbones/backbone.hpp"
#include "nn/custom/forward_context.hpp"
#include "nn/custom/module_runtime.hpp"
#include "nn/custom_model.hpp"

namespace headrace {

/// A user's module: its code, and what probing it has revealed. Each ModuleInstance of it has its own
/// weights.
class CustomModule {
 public:
  /// Describes the synthetic images with which the module is probed.
  struct ExampleInput {
    int64_t channel_count;
    int64_t height;
    int64_t width;
    at::Device device;
  };
  /// Seeds every random number generator that the module's code can use.
  using GeneratorSeeder = std::function<void(uint64_t seed)>;

  /// Probes the module. `name` identifies it in error messages. Throws InputError if it is not supported.
  CustomModule(RuntimeFactory make_runtime, GeneratorSeeder seed_generators, std::string name,
               const LayerContext& layer_context, const ExampleInput& example_input);

  const std::string& name() const { return name_; }
  const ExampleInput& example_input() const { return example_input_; }
  /// Returns the output shapes for the example input, without the batch axis.
  const std::vector<std::vector<int64_t>>& output_shapes() const { return output_shapes_; }
  /// Returns the number of outputs that the module adds in training mode. They are ignored.
  size_t auxiliary_output_count() const { return auxiliary_output_count_; }

  /// Returns a new instance with the initial weights, which lives as long as this object.
  ModuleRuntime& add_runtime() { return *runtimes_.emplace_back(make_runtime_()); }
  /// Sets the batch position that keys the random numbers. Call it before each step's forward passes.
  void begin_step(const BatchPosition& batch_position);
  /// Call it after each step's backward pass.
  void finish_step();
  /// Runs one instance. The batch is the first axis of the inputs and outputs, and may be empty. In training,
  /// both the forward and the backward pass are collective operations.
  std::vector<at::Tensor> forward(ModuleRuntime& runtime, bool training,
                                  const std::vector<at::Tensor>& inputs);
  /// Collective. Returns this rank's share of one instance's own loss, whose terms are divided by their
  /// counts over all ranks. See `ModuleRuntime::compute_loss`.
  at::Tensor compute_loss(ModuleRuntime& runtime, const at::Tensor& images, const at::Tensor& targets);
  /// Applies `ModuleRuntime::freeze_batch_norms` to each instance.
  void freeze_batch_norms(const std::vector<std::string>& parameter_names);

  // The following functions serve steps that a CUDA graph replays.

  KeyedRng& get_rng() { return rng_; }
  /// Switches each instance to its mode in the last step. Returns whether any has run outside a step since.
  bool restore_step_modes();
  /// See `ModuleRuntime::serialize_attributes`.
  uint64_t hash_attributes();
  /// Returns a hash of the states of all global random number generators.
  uint64_t hash_generators();

 private:
  struct ProbeResult;

  std::vector<at::Tensor> make_synthetic_inputs(const std::vector<double>& sample_seeds, int64_t height,
                                                int64_t width, const at::TensorOptions& options) const;
  ForwardContext begin_pass(ModuleRuntime& runtime, bool training, int64_t row_count);
  std::vector<at::Tensor> replace_empty_batch(const std::vector<at::Tensor>& inputs) const;
  std::vector<at::Tensor> run_probe_pass(ModuleRuntime& runtime, bool training,
                                         const std::vector<double>& sample_seeds);
  ProbeResult run_probe(const std::vector<double>& sample_seeds);
  void require_saved_attributes(ModuleRuntime& runtime);
  void infer_output_shapes(const ProbeResult& three_sample_probe, const ProbeResult& two_sample_probe);
  void require_independent_samples(const ProbeResult& distinct_probe, const ProbeResult& equal_probe) const;

  RuntimeFactory make_runtime_;
  GeneratorSeeder seed_generators_;
  std::string name_;
  LayerContext layer_context_;
  ExampleInput example_input_;
  std::vector<std::unique_ptr<ModuleRuntime>> runtimes_;
  KeyedRng rng_;
  std::vector<int64_t> batch_axes_;
  std::vector<std::vector<int64_t>> output_shapes_;
  size_t auxiliary_output_count_ = 0;
  bool is_in_step_ = false;
  bool has_run_outside_step_ = false;
  std::map<ModuleRuntime*, bool> step_modes_;  ///< Whether each instance trains during a step.
};

/// The interface of a Backbone, CustomModel or Task whose tensors belong to a user's module.
class ModuleInstance {
 public:
  virtual ~ModuleInstance() = default;
  virtual const ModuleTensors& get_module_tensors() const = 0;
};

/// A CustomModel that also describes its outputs.
class ProbedModel : public CustomModel {
 public:
  virtual const CustomModule& get_custom_module() const = 0;
};

// Both functions return a new instance that has the module's initial weights under their original names.
std::shared_ptr<Backbone> make_custom_backbone(std::shared_ptr<CustomModule> module);
std::shared_ptr<CustomModel> make_custom_model(std::shared_ptr<CustomModule> module);

}  // namespace headrace
