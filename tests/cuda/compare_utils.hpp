#pragma once

#include <bit>

#include "data/loader_utils.hpp"
#include "image/cuda/executor.hpp"

namespace headrace::testing {

// Each test executable defines these two functions for its Gpu.
std::shared_ptr<cuda::Gpu> open_test_gpu();
std::string copy_to_host(const Array& array);

/// Returns `options` for a loader on `gpu`. The tuning splits small batches into many launches and
/// sub-batches, and makes images span pinned blocks.
inline LoaderOptions make_gpu_options(LoaderOptions options,
                                      const std::shared_ptr<cuda::Gpu>& gpu = open_test_gpu()) {
  options.device = {0};
  options.make_executor = [gpu](const ExecutorOptions& executor_options) {
    return cuda::make_executor(
        executor_options, gpu,
        {.scratch_bytes = 100'000, .jpeg_workspace_bytes = 1'000'000, .pinned_block_bytes = 65'536});
  };
  return options;
}

inline std::string get_bytes(const Array& array) {
  return array.device.is_cuda() ? copy_to_host(array)
                                : std::string(array.get_data<char>(), array.size_bytes());
}

/// Returns the values of `array` on the scale from 0 to 255.
inline std::vector<float> get_intensities(const Array& array) {
  const std::string bytes = get_bytes(array);
  std::vector<float> intensities(bytes.size() / get_element_size(array.dtype));
  for (size_t i = 0; i < intensities.size(); ++i) {
    const void* element = &bytes[i * get_element_size(array.dtype)];
    if (array.dtype == DType::uint8) intensities[i] = *static_cast<const uint8_t*>(element);
    if (array.dtype == DType::int64)
      intensities[i] = static_cast<float>(*static_cast<const int64_t*>(element));
    if (array.dtype == DType::float32) intensities[i] = 255 * *static_cast<const float*>(element);
    if (array.dtype == DType::float16)
      intensities[i] = 255 * static_cast<float>(*static_cast<const _Float16*>(element));
    if (array.dtype == DType::bfloat16)
      intensities[i] = 255 * std::bit_cast<float>(uint32_t{*static_cast<const uint16_t*>(element)} << 16);
  }
  return intensities;
}

/// The absolute error of the GPU's images against the CPU's over one epoch, on the scale from 0 to 255.
struct ErrorStats {
  double mean_error = 0;  ///< The maximum over images of their mean error.
  double max_error = 0;
  double mask_mean_error = 0;

  void accumulate(const Array& actual, const Array& expected, double& max_mean_error) {
    ASSERT_EQ(actual.shape, expected.shape);
    const std::vector<float> actual_values = get_intensities(actual);
    const std::vector<float> expected_values = get_intensities(expected);
    double error_sum = 0;
    for (size_t i = 0; i < actual_values.size(); ++i) {
      const double error =
          std::isnan(actual_values[i]) ? INFINITY : std::abs(actual_values[i] - expected_values[i]);
      const size_t values_per_sample = actual_values.size() / actual.shape[0];
      max_error = std::max(max_error, error);
      error_sum = (i % values_per_sample == 0 ? 0 : error_sum) + error;
      max_mean_error = std::max(max_mean_error, error_sum / static_cast<double>(values_per_sample));
    }
  }
};

inline ErrorStats compare_with_cpu(const SourcePtr& source, const std::vector<TransformList>& views,
                                   const LoaderOptions& options,
                                   const std::shared_ptr<cuda::Gpu>& gpu = open_test_gpu()) {
  Loader gpu_loader(source, views, make_gpu_options(options, gpu));
  Loader cpu_loader(source, views, options);
  ErrorStats stats;
  for (Cursor cursor; cursor.epoch == 0;) {
    const Batch batch = gpu_loader.get_batch(cursor);
    const Batch expected = cpu_loader.get_batch(cursor);
    EXPECT_EQ(get_bytes(batch.indices), get_bytes(expected.indices));
    for (size_t i = 0; i < views.size(); ++i)
      stats.accumulate(batch.views.at(i), expected.views[i], stats.mean_error);
    if (expected.targets.masks)
      stats.accumulate(batch.targets.masks, expected.targets.masks, stats.mask_mean_error);
    cursor = batch.slice.next;
  }
  return stats;
}

/// Returns the bytes of each sample's first view by (epoch, position), over `epoch_count` epochs and all
/// ranks.
inline std::map<std::pair<int64_t, int64_t>, std::string> collect_samples(
    const SourcePtr& source, const std::vector<TransformList>& views, LoaderOptions options,
    int epoch_count) {
  std::map<std::pair<int64_t, int64_t>, std::string> samples;
  for (int rank = 0; rank < options.sampler.world_size; ++rank) {
    options.sampler.rank = rank;
    Loader loader(source, views, options);
    for (Cursor cursor; cursor.epoch < epoch_count;) {
      const Batch batch = loader.get_batch(cursor);
      const std::string bytes = get_bytes(batch.views.front());
      for (int64_t i = 0, sample_count = batch.slice.size; i < sample_count; ++i)
        samples[{cursor.epoch, cursor.position + batch.slice.offset + i}] =
            bytes.substr(bytes.size() / sample_count * i, bytes.size() / sample_count);
      cursor = batch.slice.next;
    }
  }
  return samples;
}

/// Returns an image that is smooth, like a photo, and large enough for the GPU to decode.
inline TestImage make_smooth_image(int seed, int channel_count = 3) {
  TestRng rng(seed);
  TestImage image{{rng.sample_int(170, 230), rng.sample_int(170, 230)}, channel_count};
  for (int64_t i = 0; i < image.size.get_area() * channel_count; ++i) {
    const int64_t x = i / channel_count % image.size.width;
    const int64_t y = i / channel_count / image.size.width;
    const double phase = 0.04 * static_cast<double>(x + 2 * y) + 3e-4 * static_cast<double>(x * y) +
                         static_cast<double>(seed + i % channel_count);
    image.bytes.push_back(static_cast<uint8_t>(128 + 90 * std::sin(phase) + rng.sample_uniform(-6, 6)));
  }
  return image;
}

/// Writes JPEGs with every orientation and various encodings, some of which the GPU does not decode.
inline SourcePtr write_large_jpegs(const TemporaryDirectory& directory, int image_count) {
  constexpr std::array<Size, 5> sampling_factors{{{2, 2}, {1, 1}, {2, 1}, {1, 2}, {4, 1}}};
  for (int i = 0; i < image_count; ++i) {
    const bool is_gray = i % 7 == 6;
    const JpegEncodeOptions encode_options{.luma_blocks = sampling_factors[is_gray ? 1 : i % 5],
                                           .restart_interval = i % 3,
                                           .optimized = i % 2 == 0,
                                           .progressive = i % 11 == 10,
                                           .orientation = i % 9};
    directory.write(fmt::format("0/{:02}.jpg", i),
                    encode_test_jpeg(make_smooth_image(i, is_gray ? 1 : 3), encode_options));
  }
  return open_source(directory.path());
}

}  // namespace headrace::testing
