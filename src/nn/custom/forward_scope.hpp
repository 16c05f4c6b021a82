#pragma once

#include "nn/custom/forward_context.hpp"

namespace headrace {

/// While it exists, LibTorch's dispatcher sends this thread's batch norms, convolutions and random operators
/// to headrace's implementations, whichever interpreter or composite operator calls them.
class ForwardScope {
 public:
  explicit ForwardScope(ForwardContext& forward_context);
  ForwardScope(const ForwardScope&) = delete;
  ForwardScope& operator=(const ForwardScope&) = delete;
  ~ForwardScope();

  /// Returns the context of this thread's innermost scope, or null.
  static ForwardContext* get_context();
  /// While `is_suspended` is true, this thread's operators run unmodified, except `view`. A compiler needs
  /// that, because its fake tensors have no data.
  static void set_suspended(bool is_suspended);

 private:
  ForwardContext* outer_context_;
  c10::impl::IncludeDispatchKeyGuard key_guard_;
};

}  // namespace headrace
