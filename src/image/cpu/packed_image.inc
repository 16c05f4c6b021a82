// Converts pixels to and from the 32-bit words of PackedImage. Include this file after simd_types.inc.

template <int Shift, int Mask>
HWY_INLINE V extract_field(VI word) {
  return hn::ConvertTo(D(), hn::And(hn::ShiftRight<Shift>(word), hn::Set(DI(), Mask)));
}

HWY_INLINE VI to_fixed_point(V intensity) { return hn::NearestInt(intensity * splat(4)); }

template <int ChannelCount>
HWY_INLINE VI pack_pixel(Rgb pixel) {
  if constexpr (ChannelCount == 1) return hn::BitCast(DI(), pixel.r);
  return hn::Or3(to_fixed_point(pixel.r), hn::ShiftLeft<10>(to_fixed_point(pixel.g)),
                 hn::ShiftLeft<20>(to_fixed_point(pixel.b)));
}

HWY_INLINE Rgb clamp_pixel(Rgb pixel) {
  return {clamp_intensity(pixel.r), clamp_intensity(pixel.g), clamp_intensity(pixel.b)};
}

// The fields are not shifted, so that a weighted sum of them is scaled only once, by `to_intensities`.
template <int ChannelCount>
HWY_INLINE Rgb unpack_fields(VI word) {
  if constexpr (ChannelCount == 1) return {hn::BitCast(D(), word), splat(0), splat(0)};
  return {extract_field<0, 1023>(word), extract_field<0, (1023 << 10)>(word),
          extract_field<0, (1023 << 20)>(word)};
}

template <int ChannelCount>
constexpr std::array<float, 3> field_scales =
    ChannelCount == 1 ? std::array{1.F, 1.F, 1.F} : std::array{0x1p2F, 0x1p12F, 0x1p22F};

template <int ChannelCount>
HWY_INLINE Rgb to_intensities(Rgb fields) {
  if constexpr (ChannelCount == 1) return fields;
  return {fields.r * splat(1 / field_scales<3>[0]), fields.g * splat(1 / field_scales<3>[1]),
          fields.b * splat(1 / field_scales<3>[2])};
}

template <int ChannelCount>
HWY_INLINE void store_pixel(Rgb pixel, float* destination, ptrdiff_t plane_stride) {
  store_vector(pixel.r, destination);
  if constexpr (ChannelCount == 3) {
    store_vector(pixel.g, destination + plane_stride);
    store_vector(pixel.b, destination + 2 * plane_stride);
  }
}
