#include "train/config/channel_adaptation.hpp"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "core/error.hpp"
#include "data/transforms/registry.hpp"
#include "data/transforms/transform_context.hpp"
#include "train/config/recipe_loader.hpp"

namespace headrace {
namespace {

class ViewAdapter {
 public:
  explicit ViewAdapter(int channel_count) : channel_count_(channel_count) {}

  /// Adapts a list of transforms, or a list of such lists.
  void adapt_list(ConfigNode& list) {
    std::vector<ConfigNode> kept_items;
    for (ConfigNode& item : list.items) {
      const bool is_view = item.kind == ConfigNode::Kind::list;
      if (is_view) adapt_list(item);
      if (is_view || adapt_transform(item)) kept_items.push_back(std::move(item));
    }
    list.items = std::move(kept_items);
  }

  const std::set<std::string>& get_changes() const { return changes_; }

 private:
  // Returns false if `transform` must be removed.
  bool adapt_transform(ConfigNode& transform) {
    if (const ConfigNode* children = transform.find("transforms");
        children != nullptr && !children->items.empty()) {
      adapt_list(transform["transforms"]);
      return !children->items.empty();
    }
    const std::string name = Options(transform).get_required<std::string>("name", "");
    for (const char* key : {"mean", "std", "fill"}) {
      const ConfigNode* values = transform.find(key);
      if (values == nullptr || is_set_by_user(*values)) continue;
      if (ConfigNode adapted_values = adapt_channel_values(*values, channel_count_);
          adapted_values.kind != values->kind) {
        changes_.insert(fmt::format("averaged {}'s {}", name, key));
        transform[key] = std::move(adapted_values);
      }
    }
    if (accepts_channel_count(transform)) return true;

    ConfigNode achromatic_transform = transform;
    for (const char* key : {"saturation", "hue"}) {
      if (const ConfigNode* value = transform.find(key); value != nullptr && !is_set_by_user(*value))
        achromatic_transform.erase(key);
    }
    if (accepts_channel_count(achromatic_transform)) {
      changes_.insert(fmt::format("removed {}'s saturation and hue", name));
      transform = std::move(achromatic_transform);
      return true;
    }
    if (is_set_by_user(transform)) return true;  // The loader reports the error.
    changes_.insert("removed " + name);
    return false;
  }

  bool accepts_channel_count(const ConfigNode& transform) const {
    try {
      check_channel_counts(make_view({.kind = ConfigNode::Kind::list, .items = {transform}}, ""),
                           channel_count_);
      return true;
    } catch (const InputError&) {
      return false;
    }
  }

  int channel_count_;
  std::set<std::string> changes_;
};

}  // namespace

ConfigNode adapt_channel_values(const ConfigNode& values, int channel_count) {
  if (values.items.size() < 2 || std::ssize(values.items) == channel_count) return values;
  ConfigNode section;
  section["values"] = values;
  const auto numbers = Options(section).get_required<std::vector<double>>("values", "");
  return ConfigNode::make_scalar(fmt::format(
      "{:.6g}", std::reduce(numbers.begin(), numbers.end()) / static_cast<double>(numbers.size())));
}

std::string adapt_views_to_channels(ConfigNode& recipe, const DataConfig& data_config, int channel_count) {
  ConfigNode& data_section = recipe["data"];
  data_section["views"] = data_config.views;
  // The built-in recipes and the tasks' defaults are written for RGB.
  if (channel_count == 3) return "";
  ViewAdapter adapter(channel_count);
  for (const char* key : {"views", "val_views"}) adapter.adapt_list(data_section[key]);
  if (adapter.get_changes().empty()) return "";
  return fmt::format("adapted the built-in views to {} channel{}: {}", channel_count,
                     channel_count == 1 ? "" : "s", fmt::join(adapter.get_changes(), ", "));
}

}  // namespace headrace
