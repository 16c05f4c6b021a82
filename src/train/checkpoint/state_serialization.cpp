#include "train/checkpoint/state_serialization.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <tuple>

#include "core/error.hpp"

// JSON has no NaN, so a metric that is not finite is written as null.
template <>
struct nlohmann::adl_serializer<double> {
  static void to_json(json& out, double value) { nlohmann::to_json(out, value); }
  static void from_json(const json& in, double& value) {
    value = NAN;
    if (!in.is_null()) nlohmann::from_json(in, value);
  }
};

namespace headrace {

using nlohmann::json;

namespace {

/// Binds a JSON key of a stored record to a member. The key must never change, even if the member is renamed.
template <class Record, class Value>
struct StoredField {
  const char* key;
  Value Record::* member;
  bool is_required;
};

template <class Record, class Value>
constexpr StoredField<Record, Value> declare_required(const char* key, Value Record::* member) {
  return {key, member, true};
}

/// Declares a key that older files lack. The member then keeps its default.
template <class Record, class Value>
constexpr StoredField<Record, Value> declare_optional(const char* key, Value Record::* member) {
  return {key, member, false};
}

template <class Record>
constexpr std::tuple<> stored_fields;

template <>
constexpr auto stored_fields<Cursor> = std::tuple{
    declare_required("epoch", &Cursor::epoch),
    declare_required("position", &Cursor::position),
};

template <>
constexpr auto stored_fields<Size> = std::tuple{
    declare_required("width", &Size::width),
    declare_required("height", &Size::height),
};

template <>
constexpr auto stored_fields<TargetFields> = std::tuple{
    declare_required("label", &TargetFields::has_label),   declare_required("mask", &TargetFields::has_mask),
    declare_required("boxes", &TargetFields::has_boxes),   declare_required("text", &TargetFields::has_text),
    declare_optional("vector", &TargetFields::has_vector),
};

template <>
constexpr auto stored_fields<DatasetFingerprint> = std::tuple{
    declare_required("samples", &DatasetFingerprint::sample_count),
    declare_required("fingerprint", &DatasetFingerprint::source_hash),
    declare_required("probes", &DatasetFingerprint::pixel_hashes),
    declare_optional("sample_probes", &DatasetFingerprint::sample_hashes),
    declare_optional("storage_buckets", &DatasetFingerprint::storage_hashes),
    declare_optional("storage_kind", &DatasetFingerprint::storage_kind),
};

template <>
constexpr auto stored_fields<DatasetMetadata> = std::tuple{
    declare_required("train", &DatasetMetadata::train),
    declare_required("val", &DatasetMetadata::val),
    declare_required("fields", &DatasetMetadata::fields),
    declare_required("channels", &DatasetMetadata::channel_count),
    declare_required("classes", &DatasetMetadata::class_names),
    declare_optional("class_ids", &DatasetMetadata::class_ids),
    declare_optional("inferred_options", &DatasetMetadata::inferred_options),
    declare_optional("splits", &DatasetMetadata::split_names),
    declare_optional("view", &DatasetMetadata::view_size),
    declare_optional("view_channels", &DatasetMetadata::view_channel_count),
};

template <>
constexpr auto stored_fields<RunningMeans> = std::tuple{
    declare_required("sums", &RunningMeans::sums),
    declare_required("weight", &RunningMeans::weight),
};

template <>
constexpr auto stored_fields<PhaseTimes> = std::tuple{
    declare_required("data", &PhaseTimes::data_seconds),
    declare_required("compute", &PhaseTimes::compute_seconds),
    declare_required("communication", &PhaseTimes::communication_seconds),
    declare_required("evaluation", &PhaseTimes::evaluation_seconds),
    declare_required("saving", &PhaseTimes::checkpoint_seconds),
};

template <>
constexpr auto stored_fields<MetricMonitor> = std::tuple{
    declare_required("metric", &MetricMonitor::metric_name),
    declare_required("higher_is_better", &MetricMonitor::higher_is_better),
    declare_required("best", &MetricMonitor::best_value),
    declare_required("best_epoch", &MetricMonitor::best_epoch),
    declare_required("mark", &MetricMonitor::last_improved_value),
    declare_required("stale", &MetricMonitor::bad_evaluation_count),
};

template <>
constexpr auto stored_fields<BestCheckpoint> = std::tuple{
    declare_required("name", &BestCheckpoint::file_name),
    declare_required("value", &BestCheckpoint::metric_value),
};

template <>
constexpr auto stored_fields<TrainerState> = std::tuple{
    declare_required("cursor", &TrainerState::cursor),
    declare_required("epochs", &TrainerState::completed_epoch_count),
    declare_required("step", &TrainerState::step),
    declare_required("samples", &TrainerState::sample_count),
    declare_required("logged_step", &TrainerState::last_logged_step),
    declare_required("seconds", &TrainerState::elapsed_seconds),
    declare_required("line_losses", &TrainerState::log_interval_losses),
    declare_required("epoch_losses", &TrainerState::epoch_losses),
    declare_required("epoch_times", &TrainerState::epoch_times),
    declare_required("untrained", &TrainerState::initial_metrics),
    declare_required("latest", &TrainerState::latest_metrics),
    declare_required("monitor", &TrainerState::monitor),
    declare_required("best_files", &TrainerState::best_checkpoints),
    declare_required("periodic_files", &TrainerState::periodic_checkpoints),
    declare_required("data", &TrainerState::dataset_metadata),
    declare_optional("initial_weights_hash", &TrainerState::initial_weights_hash),
};

// A run.json from another tool has none of these keys, which is how it is detected.
template <>
constexpr auto stored_fields<RunStatus> = std::tuple{
    declare_optional("headrace_run", &RunStatus::format_version),
    declare_optional("state", &RunStatus::state),
    declare_optional("reason", &RunStatus::reason),
    declare_optional("epoch", &RunStatus::epoch),
    declare_optional("epochs", &RunStatus::epoch_count),
    declare_optional("step", &RunStatus::step),
    declare_optional("seconds", &RunStatus::elapsed_seconds),
    declare_optional("metric", &RunStatus::metric_name),
    declare_optional("best", &RunStatus::best_value),
    declare_optional("best_epoch", &RunStatus::best_epoch),
};

template <class Record>
concept StoredRecord = std::tuple_size_v<decltype(stored_fields<Record>)> > 0;

}  // namespace

template <StoredRecord Record>
void to_json(json& object, const Record& record) {
  std::apply([&](const auto&... field) { ((object[field.key] = record.*field.member), ...); },
             stored_fields<Record>);
}

template <StoredRecord Record>
void from_json(const json& object, Record& record) {
  const auto read_field = [&](const auto& field) {
    // `at` throws for a missing key, and for a value that is not an object.
    if (field.is_required || !object.is_object() || object.contains(field.key))
      object.at(field.key).get_to(record.*field.member);
  };
  std::apply([&](const auto&... field) { (read_field(field), ...); }, stored_fields<Record>);
}

namespace {

// JSON strings are UTF-8, but a class name may be any directory name. If one is not valid UTF-8, this key
// stores the raw bytes of all the names.
constexpr const char* class_bytes_key = "class_bytes";

std::string dump_compact_json(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

// Returns whether `value` has a float where `prototype` has an integer, which nlohmann::json would cast
// without a range check. All numeric arrays contain integers.
bool has_float_in_integer_field(const json& value, const json& prototype) {
  if (prototype.is_array())
    return std::any_of(value.begin(), value.end(), std::mem_fn(&json::is_number_float));
  if (!prototype.is_object()) return prototype.is_number_integer() && value.is_number_float();
  for (const auto& [key, field_prototype] : prototype.items()) {
    if (value.contains(key) && has_float_in_integer_field(value[key], field_prototype)) return true;
  }
  return false;
}

void restore_class_names(const json& value, TrainerState& state) {
  if (!value.contains(class_bytes_key)) return;
  state.dataset_metadata.class_names.clear();
  for (const json& bytes : value.at(class_bytes_key)) {
    std::string& name = state.dataset_metadata.class_names.emplace_back();
    for (const json& byte : bytes) name += static_cast<char>(byte.get_ref<const json::number_unsigned_t&>());
  }
}

// A checkpoint without `inferred_options` is of a run that scaled each sample type by its full range, and
// read only the gray or RGB channels of a file's first page.
void migrate_inferred_options(DatasetMetadata& metadata) {
  if (metadata.inferred_options.empty()) {
    metadata.inferred_options =
        fmt::format("{{value_range: dtype, channels: {}, label_type: class, _first_page_only: true}}",
                    metadata.channel_count);
  }
}

template <class T>
T parse_record(std::string_view text, const std::string& file_name) {
  try {
    const json value = json::parse(text);
    if (has_float_in_integer_field(value, T()))
      fail_input("{} is corrupt (a count is not an integer)", file_name);
    T record = value.get<T>();
    if constexpr (std::is_same_v<T, TrainerState>) restore_class_names(value, record);
    return record;
  } catch (const json::exception& error) {
    fail_input("{} is corrupt ({})", file_name, error.what());
  }
}

}  // namespace

std::string to_json(const TrainerState& state) {
  json value = state;
  const json classes = state.dataset_metadata.class_names;
  if (json::parse(dump_compact_json(classes)) != classes) {
    for (const std::string& name : state.dataset_metadata.class_names)
      value[class_bytes_key].push_back(std::vector<uint8_t>(name.begin(), name.end()));
  }
  return dump_compact_json(value);
}

TrainerState parse_trainer_state(std::string_view text, const std::string& file_name) {
  auto state = parse_record<TrainerState>(text, file_name);
  migrate_inferred_options(state.dataset_metadata);
  return state;
}

std::string to_json(const RunStatus& status) { return dump_compact_json(status); }
RunStatus parse_run_status(std::string_view text, const std::string& file_name) {
  return parse_record<RunStatus>(text, file_name);
}

}  // namespace headrace
