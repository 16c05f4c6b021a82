#pragma once

#include <map>
#include <span>

#include "simulated/device.hpp"

namespace headrace::simulated {

/// A sequence of operations on fixed addresses, like a CUDA graph. It owns the memory that was allocated
/// during its capture.
class Graph {
 public:
  /// Captures `function`. Its operators must run to produce tensor shapes, so their changes to preexisting
  /// memory are undone afterward.
  explicit Graph(const std::function<void()>& function);

  /// Returns the graph that is being captured, or null.
  static Graph* capturing() { return capturing_; }
  /// Adds `function` to the graph that is being captured, or runs it immediately if there is none.
  static void launch(std::function<void()> function);

  /// Saves the contents of preexisting tensors. Call it before an operation that uses them.
  void track_tensors(const std::vector<at::Tensor>& tensors);
  /// Appends an operator that has just run.
  void record_operator(const c10::OperatorHandle& op, const IValueList& arguments,
                       const std::vector<at::Tensor>& results);
  /// Runs the captured operations, and logs the replay to standard error.
  void replay() const;

 private:
  struct ExternalStorage {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::span<uint8_t> memory;
    std::vector<uint8_t> saved_contents;
  };

  static inline Graph* capturing_ = nullptr;
  std::map<c10::StorageImpl*, at::Storage> owned_storages_;
  std::map<c10::StorageImpl*, ExternalStorage> external_storages_;
  std::vector<std::function<void()>> operations_;
};

}  // namespace headrace::simulated
