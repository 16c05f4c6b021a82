#include "train/engine/normalization.hpp"

#include "train/config/channel_adaptation.hpp"

namespace headrace {

Normalization::Normalization(const ConfigNode& preprocessing, int channel_count) {
  const auto read_values = [&](const char* key, double default_value) {
    ConfigNode node;
    if (const ConfigNode* values = preprocessing.find(key))
      node[key] = adapt_channel_values(*values, channel_count);
    return at::tensor(Options(node).get<std::vector<double>>(key, {default_value}, ""), at::kDouble)
        .view({-1, 1, 1});
  };
  mean = read_values("mean", 0);
  deviation = read_values("std", 1);
}

}  // namespace headrace
