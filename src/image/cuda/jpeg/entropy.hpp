#pragma once

#include "image/cuda/jpeg/huffman.hpp"

// These kernels find the bit position and the DC coefficient of each block, in parallel within one image.
//
// Huffman codes are self-synchronizing: a decoder that starts at a wrong position soon converges to the
// correct one. Each thread therefore decodes one chunk from a speculative state, and again whenever its
// predecessor ends in a different state. Once every chunk starts where its predecessor ends, all states are
// exact, because the first one is.

namespace headrace::cuda {

/// The bit range of one chunk, and the segment that contains it.
struct ChunkBounds {
  HEADRACE_DEVICE ChunkBounds(const JpegBatch& batch, const JpegImage& image, int chunk_index) {
    const auto* segments = batch.get_input<JpegSegment>(image.segments_offset);
    for (int last_segment = image.segment_count - 1; segment_index < last_segment;) {
      const int middle_segment = (segment_index + last_segment + 1) / 2;
      if (segments[middle_segment].first_chunk <= chunk_index) {
        segment_index = middle_segment;
      } else {
        last_segment = middle_segment - 1;
      }
    }
    segment = segments[segment_index];
    begin_bit = segment.begin_bit + (chunk_index - segment.first_chunk) * jpeg_chunk_bits;
    end_bit = std::min(begin_bit + jpeg_chunk_bits, segment.end_bit);
  }

  int segment_index = 0;
  JpegSegment segment;
  uint32_t begin_bit;
  uint32_t end_bit;
};

/// Decodes the blocks that begin between `start_state` and `end_bit`, and returns the state after them. For
/// each block, it calls `on_dc(component, difference, ac_bit)` and then `on_block_end(is_invalid,
/// block_end_bit)`.
template <class OnDc, class OnBlockEnd>
HEADRACE_DEVICE DecoderState decode_blocks(const JpegBatch& batch, const JpegImage& image,
                                           const HuffmanLookup& lookup, DecoderState start_state,
                                           uint32_t end_bit, OnDc on_dc, OnBlockEnd on_block_end) {
  if (start_state / 16 >= end_bit) return start_state;
  const auto& codes = batch.get_input<jpeg::ScanTables>(image.tables_offset)->codes;
  const auto luma_block_count = static_cast<uint32_t>(image.geometry.luma_block_grid.get_area());
  const uint32_t blocks_per_mcu = image.geometry.get_mcu_block_count();
  BitReader reader(batch.get_input<uint32_t>(image.data_offset), start_state / 16);
  uint32_t mcu_block_index = start_state % 16;
  uint32_t table_index = mcu_block_index < luma_block_count ? 0 : 2;
  // One flat loop over symbols keeps a warp's threads together, whatever the lengths of their blocks.
  for (uint32_t zigzag_index = 0;;) {
    const uint32_t next_bits = reader.peek_bits();
    const HuffmanSymbol symbol =
        decode_symbol(lookup.tables[table_index], codes[table_index], zigzag_index == 0, next_bits);
    reader.consume_bits(symbol.get_bit_count());
    if (zigzag_index == 0)
      on_dc(mcu_block_index < luma_block_count ? 0 : mcu_block_index - luma_block_count + 1,
            symbol.get_value(next_bits), reader.get_bit_offset());
    table_index |= 1;
    zigzag_index += symbol.get_index_step();
    if (zigzag_index >= 64) {
      on_block_end(HuffmanSymbol::is_invalid_block_end(zigzag_index), reader.get_bit_offset());
      mcu_block_index = mcu_block_index + 1 == blocks_per_mcu ? 0 : mcu_block_index + 1;
      table_index = mcu_block_index < luma_block_count ? 0 : 2;
      zigzag_index = 0;
      if (reader.get_bit_offset() >= end_bit) return 16 * reader.get_bit_offset() + mcu_block_index;
    }
  }
}

/// Adds `difference` to the DC sum of `component`, and returns that sum. Constant indices keep the sums in
/// registers.
HEADRACE_DEVICE uint32_t accumulate_dc(BlockTotals& totals, uint32_t component, int difference) {
  totals.dc_sums[0] += component == 0 ? difference : 0;
  totals.dc_sums[1] += component == 1 ? difference : 0;
  totals.dc_sums[2] += component == 2 ? difference : 0;
  return component == 0 ? totals.dc_sums[0] : component == 1 ? totals.dc_sums[1] : totals.dc_sums[2];
}

HEADRACE_DEVICE BlockTotals add_totals(const BlockTotals& first, const BlockTotals& second, int sign = 1) {
  return {first.block_count + sign * second.block_count,
          {first.dc_sums[0] + sign * second.dc_sums[0], first.dc_sums[1] + sign * second.dc_sums[1],
           first.dc_sums[2] + sign * second.dc_sums[2]}};
}

/// Makes each chunk of a group start where its predecessor ends. The first launch starts each group from a
/// speculative state. A launch with `IsRepair` takes that state from the preceding group.
template <bool IsRepair>
struct SynchronizeKernel {
  static constexpr int thread_count = jpeg_chunks_per_group;
  static constexpr DecoderState unknown_state = UINT32_MAX;

  struct Shared {
    HuffmanLookup lookup;
    std::array<DecoderState, thread_count> start_states;
    /// Element i is the end state of chunk i's predecessor.
    std::array<DecoderState, thread_count + 1> end_states;
    std::array<bool, thread_count> is_segment_start;
    /// The chunks to decode again. They are compacted, so that few warps are active in later iterations.
    std::array<int, thread_count> pending_chunks;
    int pending_count;
  };

  HEADRACE_DEVICE static void run(const JpegBatch& batch, int thread_block_index, Shared& shared) {
    const JpegWorkItem item = batch.chunk_groups.items[thread_block_index];
    const JpegImage& image = batch.images[item.image_index];
    const int first_chunk = item.index * thread_count;
    if (IsRepair && first_chunk == 0) return;
    const int chunk_count = std::min(image.chunk_count - first_chunk, int{thread_count});
    JpegChunk* chunks = batch.get_workspace<JpegChunk>(image.chunks_offset) + first_chunk;

    copy_to_shared<thread_count>(shared.lookup, *batch.get_workspace<HuffmanLookup>(image.lookup_offset));
    for_each_thread<thread_count>([&](int thread_index) {
      if (thread_index >= chunk_count) return;
      const ChunkBounds bounds(batch, image, first_chunk + thread_index);
      shared.is_segment_start[thread_index] = bounds.begin_bit == bounds.segment.begin_bit;
      shared.start_states[thread_index] = IsRepair ? chunks[thread_index].start_state : unknown_state;
      if (thread_index == 0) shared.end_states[0] = IsRepair ? chunks[-1].end_state : 16 * bounds.begin_bit;
      shared.end_states[thread_index + 1] =
          IsRepair ? chunks[thread_index].end_state
                   : decode_blocks(
                         batch, image, shared.lookup, 16 * bounds.begin_bit, bounds.end_bit,
                         [](uint32_t, int, uint32_t) {}, [](bool, uint32_t) {});
    });
    for (;;) {
      for_each_thread<thread_count>([&](int thread_index) {
        if (thread_index == 0) shared.pending_count = 0;
      });
      for_each_thread<thread_count>([&](int thread_index) {
        if (thread_index >= chunk_count) return;
        const DecoderState start_state =
            shared.is_segment_start[thread_index]
                ? 16 * ChunkBounds(batch, image, first_chunk + thread_index).begin_bit
                : shared.end_states[thread_index];
        if (start_state == shared.start_states[thread_index]) return;
        shared.start_states[thread_index] = start_state;
        shared.pending_chunks[atomic_increment(shared.pending_count)] = thread_index;
      });
      if (shared.pending_count == 0) return;
      for_each_thread<thread_count>([&](int thread_index) {
        if (thread_index >= shared.pending_count) return;
        const int local_chunk_index = shared.pending_chunks[thread_index];
        shared.end_states[local_chunk_index + 1] =
            decode_chunk(batch, image, shared.lookup, first_chunk + local_chunk_index,
                         shared.start_states[local_chunk_index], chunks[local_chunk_index]);
      });
    }
  }

  /// Decodes chunk `chunk_index` into `chunk`, and returns its end state.
  HEADRACE_DEVICE static DecoderState decode_chunk(const JpegBatch& batch, const JpegImage& image,
                                                   const HuffmanLookup& lookup, int chunk_index,
                                                   DecoderState start_state, JpegChunk& chunk) {
    const ChunkBounds bounds(batch, image, chunk_index);
    BlockTotals totals{};
    uint32_t first_invalid_block = UINT32_MAX;
    const DecoderState end_state = decode_blocks(
        batch, image, lookup, start_state, bounds.end_bit,
        [&](uint32_t component, int difference, uint32_t) { accumulate_dc(totals, component, difference); },
        [&](bool is_invalid, uint32_t block_end_bit) {
          if (is_invalid || block_end_bit > bounds.segment.end_bit)
            first_invalid_block = std::min(first_invalid_block, totals.block_count);
          ++totals.block_count;
        });
    chunk = {start_state, end_state, first_invalid_block, totals};
    return end_state;
  }
};

/// Computes `JpegChunk::preceding_totals`. Each thread block processes one image.
struct PrefixSumKernel {
  static constexpr int thread_count = 256;
  struct Shared {
    std::array<std::array<BlockTotals, thread_count>, 2> sums;
  };

  HEADRACE_DEVICE static void run(const JpegBatch& batch, int thread_block_index, Shared& shared) {
    const JpegImage& image = batch.images[thread_block_index];
    auto* chunks = batch.get_workspace<JpegChunk>(image.chunks_offset);
    const int chunks_per_thread = (image.chunk_count + thread_count - 1) / thread_count;
    const auto get_chunk_end = [&](int thread_index) {
      return std::min((thread_index + 1) * chunks_per_thread, image.chunk_count);
    };
    for_each_thread<thread_count>([&](int thread_index) {
      BlockTotals sum{};
      for (int chunk_index = thread_index * chunks_per_thread; chunk_index < get_chunk_end(thread_index);
           ++chunk_index)
        sum = add_totals(sum, chunks[chunk_index].totals);
      shared.sums[0][thread_index] = sum;
    });
    int buffer_index = 0;
    for (int distance = 1; distance < thread_count; distance *= 2, buffer_index ^= 1) {
      for_each_thread<thread_count>([&](int thread_index) {
        const auto& sums = shared.sums[buffer_index];
        shared.sums[buffer_index ^ 1][thread_index] =
            thread_index < distance ? sums[thread_index]
                                    : add_totals(sums[thread_index], sums[thread_index - distance]);
      });
    }
    for_each_thread<thread_count>([&](int thread_index) {
      BlockTotals sum = thread_index == 0 ? BlockTotals{} : shared.sums[buffer_index][thread_index - 1];
      for (int chunk_index = thread_index * chunks_per_thread; chunk_index < get_chunk_end(thread_index);
           ++chunk_index) {
        chunks[chunk_index].preceding_totals = sum;
        sum = add_totals(sum, chunks[chunk_index].totals);
      }
    });
  }
};

/// Verifies every chunk, and writes the `BlockLocation` of each block in the rows of `mcu_region`.
struct LocateBlocksKernel {
  static constexpr int thread_count = jpeg_chunks_per_group;
  struct Shared {
    HuffmanLookup lookup;
  };

  HEADRACE_DEVICE static void run(const JpegBatch& batch, int thread_block_index, Shared& shared) {
    const JpegWorkItem item = batch.chunk_groups.items[thread_block_index];
    const JpegImage& image = batch.images[item.image_index];
    copy_to_shared<thread_count>(shared.lookup, *batch.get_workspace<HuffmanLookup>(image.lookup_offset));
    for_each_thread<thread_count>([&](int thread_index) {
      const int chunk_index = item.index * thread_count + thread_index;
      if (chunk_index < image.chunk_count && !locate_blocks(batch, image, shared.lookup, chunk_index))
        batch.failure_flags[item.image_index] = 1;
    });
  }

  /// Returns false if the chunk is not synchronized, or if the data is corrupt.
  HEADRACE_DEVICE static bool locate_blocks(const JpegBatch& batch, const JpegImage& image,
                                            const HuffmanLookup& lookup, int chunk_index) {
    const jpeg::ScanGeometry& geometry = image.geometry;
    const auto* chunks = batch.get_workspace<JpegChunk>(image.chunks_offset);
    const JpegChunk chunk = chunks[chunk_index];
    const ChunkBounds bounds(batch, image, chunk_index);
    if (chunk_index > bounds.segment.first_chunk && chunk.start_state != chunks[chunk_index - 1].end_state)
      return false;

    const uint32_t blocks_per_mcu = geometry.get_mcu_block_count();
    const uint32_t blocks_per_row = geometry.mcu_grid.width * blocks_per_mcu;
    const uint32_t segment_begin_block = bounds.segment_index * geometry.segment_mcu_count * blocks_per_mcu;
    const uint32_t segment_end_block =
        std::min(segment_begin_block + geometry.segment_mcu_count * blocks_per_mcu,
                 geometry.mcu_grid.height * blocks_per_row);
    BlockTotals totals =
        add_totals(chunk.preceding_totals, chunks[bounds.segment.first_chunk].preceding_totals, -1);
    uint32_t block_index = segment_begin_block + totals.block_count;
    // The chunk with the segment's last block checks the bytes that follow that block.
    if (block_index >= segment_end_block) return true;
    const uint32_t chunk_end_block = block_index + chunk.totals.block_count;
    if (chunk.first_invalid_block < segment_end_block - block_index) return false;
    if (bounds.end_bit == bounds.segment.end_bit && chunk_end_block < segment_end_block) return false;

    const uint32_t region_begin_block = image.mcu_region.y * blocks_per_row;
    const uint32_t region_end_block =
        std::min(image.mcu_region.get_bottom() * blocks_per_row, segment_end_block);
    const bool has_last_block = chunk_end_block >= segment_end_block;
    if (!has_last_block && (block_index >= region_end_block || chunk_end_block <= region_begin_block))
      return true;
    uint32_t last_block_end_bit = 0;
    auto* locations = batch.get_workspace<BlockLocation>(image.locations_offset);
    decode_blocks(
        batch, image, lookup, chunk.start_state, bounds.end_bit,
        [&](uint32_t component, int difference, uint32_t ac_bit) {
          const auto dc = static_cast<int16_t>(accumulate_dc(totals, component, difference));
          if (block_index >= region_begin_block && block_index < region_end_block)
            locations[block_index - region_begin_block] = {ac_bit, dc};
          ++block_index;
        },
        [&](bool, uint32_t block_end_bit) {
          if (block_index == segment_end_block) last_block_end_bit = block_end_bit;
        });
    if (!has_last_block) return true;

    // The CPU limits the total of extraneous bytes over all segments. Allowing them only in the last segment
    // never exceeds that limit.
    int allowed_bytes = bounds.segment_index + 1 == image.segment_count ? jpeg::max_extraneous_bytes : 0;
    const auto* data = batch.get_input<uint8_t>(image.data_offset);
    for (uint32_t offset = (last_block_end_bit + 7) / 8; offset < bounds.segment.end_bit / 8; ++offset) {
      if (data[offset] != 0 && --allowed_bytes < 0) return false;
    }
    return true;
  }
};

}  // namespace headrace::cuda
