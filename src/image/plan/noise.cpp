#include "image/plan/noise.hpp"

#include <numbers>
#include <vector>

namespace headrace {

const float* get_normal_quantiles() {
  static const std::vector<float> quantiles = [] {
    std::vector<float> values(noise_quantile_count);
    double quantile = 0;
    for (int index = noise_quantile_count / 2; index < noise_quantile_count; ++index) {
      const double tail_probability = 1 - (index + 0.5) / noise_quantile_count;
      // Newton's method starts from the previous quantile.
      double step = 1;
      while (std::abs(step) > 1e-4) {
        const double density = std::exp(-quantile * quantile / 2) / std::sqrt(2 * std::numbers::pi);
        step = (std::erfc(quantile / std::numbers::sqrt2) / 2 - tail_probability) / density;
        quantile += step;
      }
      values[index] = static_cast<float>(quantile);
      values[noise_quantile_count - 1 - index] = -values[index];
    }
    return values;
  }();
  return quantiles.data();
}

}  // namespace headrace
