// Measures the throughput of libjpeg-turbo without the loader: it reads each file and decodes only the region
// that the workload's crop needs, with the accurate IDCT.
// Usage: decode_only LIST crop|center|simclr|full THREADS
// Each line of standard input is a duration in milliseconds. The program decodes for that long, and prints
// the images per second as a line of JSON.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "image/pixels.hpp"

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>

namespace {

using headrace::Rect;
using headrace::Size;
using Clock = std::chrono::steady_clock;

// libjpeg-turbo exits its fast Huffman loop when fewer bytes than this remain in its input.
constexpr size_t input_padding_bytes = 5120;

Rect sample_random_crop(Size size, std::mt19937& generator) {
  std::uniform_real_distribution<double> uniform;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = static_cast<double>(size.get_area()) * (0.08 + 0.92 * uniform(generator));
    const double ratio = std::pow(4.0 / 3, 2 * uniform(generator) - 1);
    const int width = static_cast<int>(std::ceil(std::sqrt(area * ratio)));
    const int height = static_cast<int>(std::ceil(std::sqrt(area / ratio)));
    if (width > size.width || height > size.height) continue;
    return {static_cast<int>(uniform(generator) * (size.width - width + 1)),
            static_cast<int>(uniform(generator) * (size.height - height + 1)), width, height};
  }
  return Rect::from_size(size);
}

Rect select_region(const std::string& workload, Size size, std::mt19937& generator) {
  if (workload == "full") return Rect::from_size(size);
  if (workload == "center") {
    const int crop_size = std::min(size.width, size.height) * 224 / 256;
    return {(size.width - crop_size) / 2, (size.height - crop_size) / 2, crop_size, crop_size};
  }
  const Rect first_crop = sample_random_crop(size, generator);
  return workload == "crop" ? first_crop : get_bounding_rect(first_crop, sample_random_crop(size, generator));
}

int decode_until(Clock::time_point deadline, const std::vector<std::string>& paths,
                 const std::string& workload) {
  std::mt19937 generator(std::random_device{}());
  std::vector<char> file_buffer;
  std::vector<JSAMPLE> row(size_t{4} * JPEG_MAX_DIMENSION);
  jpeg_error_mgr error_manager{};
  jpeg_decompress_struct jpeg{};
  jpeg.err = jpeg_std_error(&error_manager);
  jpeg_create_decompress(&jpeg);
  int image_count = 0;
  for (size_t path_index = generator(); Clock::now() < deadline; ++path_index, ++image_count) {
    std::ifstream stream(paths[path_index % paths.size()], std::ios::binary | std::ios::ate);
    const std::streamsize size_bytes = stream.tellg();
    file_buffer.resize(std::max(file_buffer.size(), size_bytes + input_padding_bytes));
    stream.seekg(0).read(file_buffer.data(), size_bytes);
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file_buffer.data()), file_buffer.size());
    jpeg_read_header(&jpeg, TRUE);
    jpeg_start_decompress(&jpeg);
    const Rect region = select_region(
        workload, {static_cast<int>(jpeg.output_width), static_cast<int>(jpeg.output_height)}, generator);
    JDIMENSION left = region.x;
    JDIMENSION width = region.width;
    jpeg_crop_scanline(&jpeg, &left, &width);
    jpeg_skip_scanlines(&jpeg, region.y);
    JSAMPROW row_pointer = row.data();
    for (int y = 0; y < region.height; ++y) jpeg_read_scanlines(&jpeg, &row_pointer, 1);
    jpeg_abort_decompress(&jpeg);
  }
  jpeg_destroy_decompress(&jpeg);
  return image_count;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  std::vector<std::string> paths;
  std::ifstream list_file(argv[1]);
  for (std::string line; std::getline(list_file, line);) paths.push_back(line.substr(0, line.rfind(' ')));
  const std::string workload = argv[2];
  const size_t thread_count = std::strtoul(argv[3], nullptr, 10);

  fmt::print("{{\"versions\": \"libjpeg-turbo {}\"}}\n", LIBJPEG_TURBO_VERSION_NUMBER);
  std::fflush(stdout);
  for (int duration_ms = 0; std::cin >> duration_ms;) {
    const auto start_time = Clock::now();
    std::atomic<int> image_count = 0;
    std::vector<std::jthread> workers(thread_count);
    for (auto& worker : workers) {
      worker = std::jthread([&] {
        image_count += decode_until(start_time + std::chrono::milliseconds(duration_ms), paths, workload);
      });
    }
    workers.clear();
    fmt::print("{{\"rate\": {}}}\n",
               image_count / std::chrono::duration<double>(Clock::now() - start_time).count());
    std::fflush(stdout);
  }
}
