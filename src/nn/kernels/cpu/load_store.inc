// This file loads and stores activations as vectors. Include it inside each Highway target's namespace.

namespace hn = hwy::HWY_NAMESPACE;

/// Loads and stores activations of type T as vectors of tag D.
template <class T, class D>
struct VectorIo {
  using V = hn::Vec<D>;
  static constexpr D d{};
  static constexpr hn::Rebind<T, D> storage_tag{};

  static HWY_INLINE V load(const void* base, int64_t index) {
    if constexpr (sizeof(T) == 2) {
      return hn::PromoteTo(d, hn::LoadU(storage_tag, static_cast<const T*>(base) + index));
    } else {
      return hn::LoadU(d, static_cast<const T*>(base) + index);
    }
  }

  static HWY_INLINE void store(V value, void* base, int64_t index) {
    if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
      // Highway truncates, so round to nearest even first.
      const hn::RebindToUnsigned<D> bits_tag;
      const auto bits = hn::BitCast(bits_tag, value);
      const auto rounding_bit = hn::And(hn::ShiftRight<16>(bits), hn::Set(bits_tag, 1));
      value = hn::BitCast(d, hn::Add(hn::Add(bits, rounding_bit), hn::Set(bits_tag, 0x7fff)));
    }
    if constexpr (sizeof(T) == 2) {
      hn::StoreU(hn::DemoteTo(storage_tag, value), storage_tag, static_cast<T*>(base) + index);
    } else {
      hn::StoreU(value, d, static_cast<T*>(base) + index);
    }
  }

  static HWY_INLINE V load_coefficient(const BatchNormArgs& args, Coefficient row, int channel) {
    return hn::LoadU(d, get_coefficient_row<AccumulationType<T>>(args, row) + channel);
  }

  /// Returns `value`, with zeros where `pre_activation` <= 0. A NaN is not masked, so it reaches the loss.
  static HWY_INLINE V apply_relu_mask(V value, V pre_activation) {
    return hn::IfThenZeroElse(hn::Le(pre_activation, hn::Zero(d)), value);
  }
};
