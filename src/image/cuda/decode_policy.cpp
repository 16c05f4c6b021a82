#include "image/cuda/decode_policy.hpp"

#include <atomic>

#include "core/random.hpp"
#include "image/cuda/jpeg/batch.hpp"

namespace headrace::cuda {
namespace {

// A smaller image would leave most threads of its thread blocks idle, and decodes quickly on the CPU.
constexpr int64_t min_pixel_count = 64 * 64;
// An image needs up to 7.5 bytes of device memory per pixel.
constexpr int64_t max_pixel_count = int64_t{1} << 26;

}  // namespace

bool is_key_in_fraction(int64_t key, double fraction) {
  return static_cast<double>(mix_bits(key + 1) >> 11) * 0x1p-53 < fraction;
}

DecodePolicy::DecodePolicy(const ExecutorOptions& options)
    : gpu_fraction_(options.gpu_decode_fraction.value_or(1)), rejected_flags_(options.key_count) {}

std::optional<jpeg::BaselineScan> DecodePolicy::select_scan(const SourceImage& image) const {
  if (image.decoder == nullptr || image.reduction != 1) return {};
  if (image.size.get_area() < min_pixel_count || image.size.get_area() > max_pixel_count) return {};
  if (!is_key_in_fraction(image.key, gpu_fraction_)) return {};
  if (std::atomic_ref(rejected_flags_.data()[image.key]) != 0) return {};
  auto scan = image.decoder->read_baseline_scan();
  if (!scan || scan->segment_end_bits.back() / 8 > max_jpeg_scan_bytes) return {};
  // With equal luma and chroma codes, a thread cannot determine which block of an MCU it is in.
  const auto& codes = scan->tables.codes;
  if (scan->geometry.component_count == 3 && codes[0] == codes[2] && codes[1] == codes[3]) return {};
  return scan;
}

void DecodePolicy::reject_key(int64_t key) { std::atomic_ref(rejected_flags_.data()[key]) = 1; }

}  // namespace headrace::cuda
