// Defines the vector types and pixel operations for one Highway target. Include this file inside the target's
// namespace.

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::CappedTag<float, max_lane_count>;
using DI = hn::RebindToSigned<D>;
using V = hn::Vec<D>;
using VI = hn::Vec<DI>;
constexpr int lane_count = hn::MaxLanes(D());

HWY_INLINE V splat(float value) { return hn::Set(D(), value); }
HWY_INLINE V load_vector(const float* source) { return hn::LoadU(D(), source); }
HWY_INLINE void store_vector(V value, float* destination) { hn::StoreU(value, D(), destination); }

#define HEADRACE_HOST_DEVICE HWY_INLINE HWY_MAYBE_UNUSED
#include "image/plan/pixel_ops.inc"
#undef HEADRACE_HOST_DEVICE

// Returns the input positions of the output pixels from (x, y). `displace` may be null.
HWY_INLINE HWY_MAYBE_UNUSED Point locate_warp_input(const Warp& warp, const Displace* displace, int x,
                                                    int y) {
  const V column = hn::Iota(D(), 0) + splat(static_cast<float>(x));
  const V row = splat(static_cast<float>(y));
  if (displace == nullptr) return warp_point(warp, column, row);
  static_assert(Displace::padding_count >= max_lane_count);
  return warp_point(warp, column + load_vector(displace->get_row(0, y) + x),
                    row + load_vector(displace->get_row(1, y) + x));
}
