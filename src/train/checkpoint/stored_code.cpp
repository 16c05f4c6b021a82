#include "train/checkpoint/stored_code.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/file_io.hpp"
#include "nn/custom/torchscript_runtime.hpp"
#include "train/checkpoint/module_trust.hpp"
#include "train/config/code_reference.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

/// The `ConfigNode::location` of a reference that a run supplies. An override replaces the node, and thus the
/// location.
constexpr std::string_view stored_location = "the run's recipe";
constexpr std::string_view network_role = "module";

struct CodeEntry {
  ConfigNode* node;  // The name, or a map with the name and a factory's arguments.
  std::string role;
  bool is_data = false;  // Whether every rank reads it, as it does a dataset or a transform.

  ConfigNode& get_name() const { return node->find("name") != nullptr ? (*node)["name"] : *node; }
  bool is_file() const { return !is_factory_name(get_name().text); }
  fs::path get_copy_path(const fs::path& checkpoint_directory) const {
    return checkpoint_directory / (role + ".pt");
  }
  std::string format_call() const { return CodeReference::parse_node(*node, role)->format_call(); }
};

// A path of a dataset or a name of a transform is code only in these forms.
bool is_data_code_name(std::string_view name) { return name.ends_with(".pt") || is_factory_name(name); }

void collect_transform_entries(ConfigNode& node, std::vector<CodeEntry>& entries) {
  for (ConfigNode& item : node.items) {
    const CodeEntry entry{&item, fmt::format("transform{}", entries.size()), true};
    if (node.kind == ConfigNode::Kind::list && is_data_code_name(entry.get_name().text)) {
      entries.push_back(entry);
    } else {
      collect_transform_entries(item, entries);
    }
  }
}

std::vector<CodeEntry> find_code_entries(ConfigNode& recipe) {
  std::vector<CodeEntry> entries;
  const auto add_entry = [&](ConfigNode& section, const char* key, std::string_view role, auto is_code) {
    if (section.find(key) == nullptr) return;
    const CodeEntry entry{&section[key], std::string(role), &section != &recipe};
    if (is_code(entry.get_name().text)) entries.push_back(entry);
  };
  if (recipe.find("data") != nullptr) {
    ConfigNode& data = recipe["data"];
    for (const char* key : {"views", "val_views"}) {
      if (data.find(key) != nullptr) collect_transform_entries(data[key], entries);
    }
    for (const char* split : {"train", "val", "test"})
      add_entry(data, split, fmt::format("{}_data", split), is_data_code_name);
  }
  const auto is_set = [](std::string_view name) { return !name.empty(); };
  add_entry(recipe, "model", network_role, is_set);
  add_entry(recipe, "backbone", network_role, is_code_name);
  add_entry(recipe, "teacher", "teacher", is_code_name);
  add_entry(recipe, "task", "task", is_code_name);
  for (const char* key : {"loss", "metrics"}) add_entry(recipe, key, key, is_set);
  return entries;
}

bool is_torchscript_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && !find_pickle_fingerprint(as_text(MappedFile(path).bytes()));
}

bool has_same_code(const fs::path& path, const fs::path& copy_path) {
  const std::string contents = read_file(path);
  const std::string copy_contents = read_file(copy_path);
  if (contents == copy_contents) return true;
  const auto fingerprint = find_pickle_fingerprint(contents);
  const auto copy_fingerprint = find_pickle_fingerprint(copy_contents);
  if (!fingerprint && !copy_fingerprint)
    return describe_torchscript_structure(contents, path) ==
           describe_torchscript_structure(copy_contents, copy_path);
  // Python code cannot be compared with TorchScript. Loading the checkpoint still checks the tensors' names
  // and shapes.
  return !fingerprint || !copy_fingerprint || fingerprint == copy_fingerprint;
}

}  // namespace

bool has_custom_network(ConfigNode recipe) {
  return std::ranges::any_of(find_code_entries(recipe), [](const CodeEntry& entry) {
    return entry.role == network_role || entry.role == "task";
  });
}

// A rank that lacks the module's file receives it from rank 0, and a Python worker can run either format.
bool needs_python(ConfigNode recipe) {
  return std::ranges::any_of(find_code_entries(recipe), [](const CodeEntry& entry) {
    return entry.role != network_role || !is_torchscript_file(entry.get_name().text);
  });
}

void mark_code_as_stored(ConfigNode& recipe) {
  for (const CodeEntry& entry : find_code_entries(recipe)) entry.get_name().location = stored_location;
}

ConfigNode redirect_to_stored_code(ConfigNode recipe, const fs::path& checkpoint_directory) {
  for (const CodeEntry& entry : find_code_entries(recipe)) {
    if (entry.is_file()) entry.get_name().text = entry.get_copy_path(checkpoint_directory);
  }
  mark_code_as_stored(recipe);
  return recipe;
}

void resolve_stored_copies(ConfigNode& recipe, const fs::path& checkpoint_directory) {
  for (const CodeEntry& entry : find_code_entries(recipe)) {
    const fs::path copy_path = entry.get_copy_path(checkpoint_directory);
    if (fs::path(entry.get_name().text).filename() == copy_path.filename()) entry.get_name().text = copy_path;
  }
}

void store_code(ConfigNode recipe, const fs::path& checkpoint_directory, bool is_new_run) {
  for (const CodeEntry& entry : find_code_entries(recipe)) {
    const fs::path copy_path = entry.get_copy_path(checkpoint_directory);
    if (entry.is_file() && (is_new_run || !exists(copy_path)))
      write_file(copy_path, read_file(entry.get_name().text));
    record_trusted_code(entry.is_file() ? read_file(copy_path) : entry.format_call());
  }
}

void require_trusted_code(ConfigNode recipe, const fs::path& resumed_checkpoint_directory,
                          bool is_main_rank) {
  for (const CodeEntry& entry : find_code_entries(recipe)) {
    if (!is_main_rank && !entry.is_data) continue;
    const ConfigNode& name = entry.get_name();
    if (name.location == stored_location)
      require_trusted_contents(entry.is_file() ? read_file(name.text) : entry.format_call(), name.text);
    // A resumed run keeps its copy, which `find_changed_code` may load and `store_code` then records as
    // trusted.
    const fs::path copy_path = entry.get_copy_path(resumed_checkpoint_directory);
    if (!is_main_rank || !entry.is_file() || resumed_checkpoint_directory.empty() || !exists(copy_path))
      continue;
    if (const std::string contents = read_file(copy_path); contents != read_file(name.text))
      require_trusted_contents(contents, copy_path.string());
  }
}

std::string find_changed_code(ConfigNode recipe, const fs::path& checkpoint_directory) {
  for (const CodeEntry& entry : find_code_entries(recipe)) {
    const fs::path copy_path = entry.get_copy_path(checkpoint_directory);
    if (entry.is_file() && exists(copy_path) && !has_same_code(entry.get_name().text, copy_path))
      return entry.role;
  }
  return "";
}

}  // namespace headrace
