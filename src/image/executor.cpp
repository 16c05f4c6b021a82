#include "image/executor.hpp"

namespace headrace {

std::vector<int64_t> compute_batch_extents(int64_t sample_count, ViewShape view, Layout layout) {
  if (layout == Layout::nchw) return {sample_count, view.channel_count, view.size.height, view.size.width};
  return {sample_count, view.size.height, view.size.width, view.channel_count};
}

}  // namespace headrace
