// The kernel of the Noise stage.

#include "image/plan/noise.hpp"

#include "image/cpu/kernels.hpp"

namespace headrace::cpu {

void apply_noise(const Noise stage, const PlanarImage& image) {
  const float* quantiles = get_normal_quantiles();
  const float low = stage.clamp_output ? 0 : -INFINITY;
  const float high = stage.clamp_output ? 255 : INFINITY;
  for (int c = 0; c < image.channel_count; ++c) {
    for (int y = 0; y < stage.area.height; ++y) {
      float* row = image.get_row(c, stage.area.y + y) + stage.area.x;
      for (int x = 0; x < stage.area.width; x += 4) {
        uint64_t bits = hash_noise_group(stage.seed, Noise::get_sample_index(c, x, y) / 4);
        for (int lane = 0; lane < std::min(4, stage.area.width - x); ++lane, bits >>= 16) {
          const float noise = stage.mean + stage.std * quantiles[static_cast<uint16_t>(bits)];
          row[x + lane] = std::min(std::max(stage.image_weight * row[x + lane] + noise, low), high);
        }
      }
    }
  }
}

}  // namespace headrace::cpu
