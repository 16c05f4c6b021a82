#pragma once

#include <functional>
#include <map>

#include "distributed/torch_pch.hpp"

namespace headrace {

/// A parameter, buffer or constant tensor of a user's module.
struct ModuleTensor {
  enum class Kind { parameter, buffer, constant };

  Kind kind;
  /// The tensor's `state_dict` keys. A tied tensor has several, and some constants have none.
  std::vector<std::string> names;
  at::Tensor value;  ///< The tensor that the module's code uses, so `set_data` changes it for that code.
};

/// One instance of a user's module in the interpreter that runs it: Python or TorchScript.
class ModuleRuntime {
 public:
  virtual ~ModuleRuntime() = default;

  virtual std::vector<ModuleTensor> list_tensors() = 0;
  /// Calls the module's `forward` with as many of `inputs` as it accepts, and returns the tensors in its
  /// result. Throws Error or InputError with the traceback of the module's code.
  virtual std::vector<at::Tensor> forward(bool training, const std::vector<at::Tensor>& inputs) = 0;
  /// Returns whether the module has a loss of its own, as a model from Hugging Face does.
  virtual bool has_loss() { return false; }
  /// Runs the module in training mode on the images and the targets. Returns two tensors [terms]: each term
  /// of its loss, summed over the batch, and the count that divides that sum.
  virtual std::vector<at::Tensor> compute_loss(const std::vector<at::Tensor>& /*inputs*/) { return {}; }
  /// Keeps each batch norm whose weight has one of `parameter_names` in evaluation mode.
  virtual void freeze_batch_norms(const std::vector<std::string>& /*parameter_names*/) {}
  /// Copies each buffer that the module has reassigned into the listed tensor. Call it after the backward
  /// pass.
  virtual void restore_buffers() {}
  /// Returns the module's numeric attributes by name. Checkpoints do not store them.
  virtual std::map<std::string, double> read_numeric_attributes() { return {}; }
  /// Switches the mode as `forward` does. The module's own code may run for that.
  virtual void set_training(bool /*training*/) {}
  /// Returns bytes that change whenever the module's attributes do. A GPU tensor counts only by its address.
  virtual std::string serialize_attributes() { return {}; }
  /// Returns the states of the interpreter's global random number generators, other than torch's.
  virtual std::string serialize_generators() { return {}; }
};

/// Creates a new instance, with the initial weights, at each call.
using RuntimeFactory = std::function<std::unique_ptr<ModuleRuntime>()>;

/// The live tensors of a `ModuleRuntime`, prepared for the trainer.
class ModuleTensors {
 public:
  /// Converts floating-point tensors to at least float32, and 4D ones to channels-last.
  explicit ModuleTensors(std::vector<ModuleTensor> tensors);

  const std::vector<ModuleTensor>& tensors() const { return tensors_; }
  /// Registers the parameters and buffers under their dotted names, as descendants of `root`.
  void register_in(torch::nn::Module& root) const;
  /// Moves the constants, which are not registered, to `device`. `real_dtype` applies to floating-point ones.
  void move_constants(at::Device device, at::ScalarType real_dtype) const;
  /// Moves all tensors, like `move_constants`.
  void move_tensors(at::Device device, at::ScalarType real_dtype) const;
  /// Returns the detached `state_dict` entries of the user's class. A tied tensor appears under each of its
  /// keys.
  std::vector<std::pair<std::string, at::Tensor>> state_dict() const;

 private:
  std::vector<ModuleTensor> tensors_;
};

}  // namespace headrace
