#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "distributed/process_group.hpp"
#include "serialization/safetensors.hpp"
#include "train/config/engine_config.hpp"
#include "train/engine/gpu_memory.hpp"
#include "train/engine/run_info.hpp"

namespace headrace {

class BatchUploader;
class ModelEma;
class CustomModule;
class CustomObjective;
class DeviceContext;
class InferenceCache;

/// One rank's copy of the model on its device, with the EMA of its weights. It has no optimizer. All ranks
/// must call the collective methods in the same order. Use it only on the thread that constructed it.
class ModelReplica {
 public:
  /// Collective. `config` must outlive this object. Throws InputError if the task is incompatible with the
  /// data.
  ModelReplica(const EngineConfig& config, const RunInfo& run_info, const ProcessGroup& group);
  /// Works like the other constructor, for a second model on the device of an existing one.
  ModelReplica(const EngineConfig& config, const RunInfo& run_info,
               std::shared_ptr<DeviceContext> device_context);
  ModelReplica(const ModelReplica&) = delete;
  ModelReplica& operator=(const ModelReplica&) = delete;
  ~ModelReplica();

  /// Sets the device, dtype and memory format of the loader's batches to those that the model requires.
  void configure_loader(LoaderOptions& options) const;
  /// Returns the library versions, device name, precision and parameter count, for the run's recipe.yaml.
  ConfigNode get_description() const;

  /// Collective; call it before the first step of a new run. Rank 0 loads `backbone.weights`, if it is set,
  /// and broadcasts the model. Throws InputError.
  void load_pretrained_weights();
  /// Returns what `load_pretrained_weights` has loaded on rank 0, or an empty string.
  const std::string& weights_summary() const { return weights_summary_; }
  /// Restores the model, its EMA and a Python task's state from a checkpoint's tensors. Throws InputError.
  void load_state_dict(const std::vector<NamedTensor>& state);
  /// Returns the inverse of `load_state_dict`: copies of the tensors, whose names start with "model.", "ema."
  /// or "task.".
  std::vector<NamedTensor> state_dict() const;
  /// Calls `load_state_dict`, and stays in evaluation mode, so that inference prepares the weights only once.
  void load_for_inference(const std::vector<NamedTensor>& state);
  /// Collective. If `sync_batch_norm` is off, copies rank 0's running statistics to all ranks. Call it before
  /// `has_finite_weights`, evaluation and `Engine::state_dict`.
  void broadcast_buffers();
  /// Returns whether all parameters and buffers are finite, identically on all ranks. Waits for the device.
  bool has_finite_weights() const;
  /// Returns the warnings that the task has produced on this rank since the last call.
  std::vector<SampleWarning> take_warnings();
  /// Calls `function` in evaluation mode, under autocast, without gradients, and with the EMA weights if
  /// `ema` is set. The training state is restored even if it throws. Throws Error if memory runs out.
  void run_inference(const std::function<void(Task&)>& function);

  /// Waits until the device has finished all queued work.
  void synchronize() const;
  /// Returns the GPU memory statistics, which are zero on the CPU.
  GpuMemory get_gpu_memory() const;
  /// Returns the total time that this rank has waited for other ranks.
  double get_communication_seconds() const;

  const RunInfo& run_info() const { return run_info_; }
  Task& task() const { return *task_; }
  DeviceContext& device_context() const { return *device_context_; }
  BatchUploader& uploader() const { return *uploader_; }
  CustomModule* custom_module() const { return custom_module_.get(); }  ///< Null for a built-in model.
  ModelEma* ema() const { return ema_.get(); }                          ///< Null unless `ema` is set.
  /// Returns the user's task, or loss and metrics. Null if the recipe has none.
  CustomObjective* custom_objective() const { return custom_objective_.get(); }

 private:
  void set_training(bool is_training);

  const EngineConfig& config_;
  RunInfo run_info_;
  std::shared_ptr<DeviceContext> device_context_;
  std::unique_ptr<BatchUploader> uploader_;
  std::shared_ptr<CustomModule> custom_module_;
  std::shared_ptr<CustomObjective> custom_objective_;
  std::shared_ptr<Task> task_;
  std::unique_ptr<ModelEma> ema_;
  std::unique_ptr<InferenceCache> inference_cache_;  ///< Null in training mode.
  std::string weights_summary_;
};

}  // namespace headrace
