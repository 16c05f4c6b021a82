// Transposes 32-bit words between rows and SIMD lanes. Include this file after simd_types.inc.

using ByteTag = hn::Repartition<uint8_t, D>;

// The size of one 128-bit block, within which shuffles are fast on every target.
constexpr int block_bytes = 16;

// Loads block b from rows[4 * b].
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const uint8_t* const* rows, ptrdiff_t offset) {
  if constexpr (hn::MaxLanes(Tag()) == block_bytes) {
    return hn::LoadU(tag, rows[0] + offset);
  } else {
    const hn::Half<Tag> half_tag;
    return hn::Combine(tag, load_blocks(half_tag, rows + hn::MaxLanes(Tag()) / 8, offset),
                       load_blocks(half_tag, rows, offset));
  }
}

// Stores block b in row 4 * b.
template <class Tag>
HWY_INLINE void store_blocks(Tag tag, hn::Vec<Tag> value, int32_t* destination, ptrdiff_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    hn::StoreU(value, tag, destination);
  } else {
    const hn::Half<Tag> half_tag;
    store_blocks(half_tag, hn::LowerHalf(half_tag, value), destination, stride);
    store_blocks(half_tag, hn::UpperHalf(half_tag, value), destination + stride * (hn::MaxLanes(Tag()) / 2),
                 stride);
  }
}

// Transposes the 4x4 words of each block.
HWY_INLINE void transpose_words(VI (&words)[4]) {
  const hn::Repartition<int64_t, D> pair_tag;
  const auto low01 = hn::BitCast(pair_tag, hn::InterleaveLower(DI(), words[0], words[1]));
  const auto low23 = hn::BitCast(pair_tag, hn::InterleaveLower(DI(), words[2], words[3]));
  const auto high01 = hn::BitCast(pair_tag, hn::InterleaveUpper(DI(), words[0], words[1]));
  const auto high23 = hn::BitCast(pair_tag, hn::InterleaveUpper(DI(), words[2], words[3]));
  words[0] = hn::BitCast(DI(), hn::InterleaveLower(pair_tag, low01, low23));
  words[1] = hn::BitCast(DI(), hn::InterleaveUpper(pair_tag, low01, low23));
  words[2] = hn::BitCast(DI(), hn::InterleaveLower(pair_tag, high01, high23));
  words[3] = hn::BitCast(DI(), hn::InterleaveUpper(pair_tag, high01, high23));
}

// Loads the four words at `offset` of each of `lane_count` rows. Lane i of `words[k]` is word k of row i.
HWY_INLINE void load_transposed_words(const uint8_t* const* rows, ptrdiff_t offset, VI (&words)[4]) {
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) words[i] = hn::BitCast(DI(), load_blocks(ByteTag(), rows + i, offset));
  transpose_words(words);
}

// Stores lane i of `words[k]` as word k of row i. The rows are `stride` words apart.
HWY_INLINE void store_transposed_words(VI (&words)[4], int32_t* destination, ptrdiff_t stride) {
  transpose_words(words);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) store_blocks(DI(), words[i], destination + i * stride, stride);
}
