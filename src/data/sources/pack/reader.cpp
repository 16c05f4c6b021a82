#include <libdeflate.h>

#include <atomic>
#include <charconv>
#include <cstring>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "core/error.hpp"
#include "data/sources/pack/format.hpp"
#include "data/sources/pack/mask_options.hpp"
#include "data/sources/pack/pack.hpp"
#include "data/sources/pixel_format.hpp"
#include "data/sources/segmentation/mask_label_mapper.hpp"
#include "data/sources/text/text_source.hpp"
#include "image/codecs/codec.hpp"

namespace headrace {
namespace {

template <class T>
T load_unaligned(ByteSpan bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

class PackSource final : public Source {
 public:
  PackSource(const std::filesystem::path& path, const SourceOptions& options)
      : path_(path.string()), file_(path) {
    const std::vector<std::string>& class_names = options.class_names;
    if (options.masks.class_count > 0 || options.masks.ignore_index) label_mapper_.emplace(options.masks);
    read_tables();
    is_verified_ = std::vector<std::atomic<bool>>(footer_.sample_count);
    if (!class_names.empty() && class_names != class_names_ &&
        (get_target_fields().has_label || get_target_fields().has_boxes || get_target_fields().has_vector))
      remap_classes(class_names);
    if (is_legacy_) infer_legacy_options();
    if (get_target_fields().has_mask && options.tables.label_type != "none") resolve_mask_options(options);
    if (get_target_fields().has_text) warnings_ = check_stored_alphabet(path, class_names_, options);
  }

  int64_t size() const override { return static_cast<int64_t>(footer_.sample_count); }
  TargetFields get_target_fields() const override {
    return {footer_.target_flags[0] != 0, footer_.target_flags[1] != 0, footer_.target_flags[2] != 0,
            footer_.target_flags[3] != 0, footer_.has_vectors != 0};
  }
  int get_channel_count() const override { return static_cast<int>(footer_.channel_count); }
  IntensityRange get_value_range(SampleType type) const override { return value_ranges_.get_range(type); }
  ConfigNode get_inferred_options() const override { return stored_options_; }
  const std::vector<std::string>& get_class_names() const override { return class_names_; }
  std::vector<std::string> get_warnings() const override { return warnings_; }
  uint64_t compute_fingerprint() const override { return footer_.fingerprint; }
  StorageHash hash_storage(int64_t index) const override {
    return {"pack", read_record(index).section_bytes[pack::image]};
  }

  int64_t get_label(int64_t index) const override { return remap_label(read_record(index).label); }
  std::vector<int64_t> get_class_ids() const override { return class_ids_; }

  std::optional<ImageId> get_image_id(int64_t index) const override {
    if (image_ids_.empty()) return {};
    const auto load_entry = [&](int64_t i) {
      return load_unaligned<uint64_t>(image_ids_.subspan(i * sizeof(uint64_t)));
    };
    if (footer_.image_id_type == pack::ImageIdType::integer) return static_cast<int64_t>(load_entry(index));
    const uint64_t begin = index > 0 ? load_entry(index - 1) : 0;
    require_intact(begin <= load_entry(index) && load_entry(index) <= image_id_text_.size());
    const std::string_view text = image_id_text_.substr(begin, load_entry(index) - begin);
    if (text.empty()) return {};
    if (text.front() == 's') return std::string(text.substr(1));
    int64_t id = 0;
    require_intact(std::from_chars(text.begin() + 1, text.end(), id).ec == std::errc());
    return id;
  }

  Targets get_targets(int64_t index) const override {
    Targets targets = Source::get_targets(index);
    targets.vector = read_vector(index);
    return targets;
  }

  std::vector<Box> get_boxes(int64_t index) const override {
    return parse_boxes(get_verified_sections(index)[pack::boxes]);
  }
  std::string get_text(int64_t index) const override {
    return std::string(as_text(get_verified_sections(index)[pack::text]));
  }

  std::string get_sample_name(int64_t index) const override {
    return fmt::format("{} in {}", get_output_name(index), path_);
  }

  std::string get_output_name(int64_t index) const override {
    const std::string_view name = as_text(get_sections(read_record(index))[pack::name]);
    return std::string(name.substr(0, name.find('\0')));
  }

  Sample read_sample(int64_t index, Buffer& buffer) const override {
    const pack::Record record = read_record(index);
    const SampleSections sections = get_verified_sections(index);
    Sample sample{.targets = {.label = get_label(index), .text = std::string(as_text(sections[pack::text]))}};
    if (record.raw_channel_count == 0) {
      sample.image = {.file = sections[pack::image],
                      .index = sections[pack::index],
                      .channel_limit = is_legacy_ ? first_page_color_limit : record.channel_limit};
    } else {
      require_intact(record.raw_channel_count <= max_channel_count &&
                     record.raw_sample_type < sample_types.size());
      const SampleType sample_type = sample_types[record.raw_sample_type];
      require_intact(record.offset % get_sample_bytes(sample_type) == 0);
      sample.image.pixels =
          make_image_view(sections[pack::image], record, record.raw_channel_count, sample_type);
    }
    sample.targets.vector = read_vector(index);
    if (get_target_fields().has_mask)
      sample.targets.mask = read_mask(index, sections[pack::mask], record, buffer);
    sample.targets.geometry.boxes = parse_boxes(sections[pack::boxes]);
    return sample;
  }

 private:
  using SampleSections = std::array<ByteSpan, pack::section_count>;

  void require_intact(bool is_valid) const {
    if (!is_valid) fail_input("{} is truncated or corrupt; pack the dataset again", path_);
  }

  void read_tables() {
    const ByteSpan bytes = file_.bytes();
    if (!as_text(bytes).starts_with(pack::magic))
      fail_input("{} is not a pack; create one with `headrace pack`", path_);
    require_intact(bytes.size() >= sizeof(pack::Header) + sizeof footer_);
    const uint32_t version = load_unaligned<pack::Header>(bytes).format_version;
    is_legacy_ = version < 3;
    if (version < 1 || version > pack::version) {
      fail_input("{} is a pack of version {}, and this release reads up to version {}; upgrade headrace",
                 path_, version, pack::version);
    }
    footer_ = load_unaligned<pack::Footer>(bytes.last(sizeof footer_));
    require_intact(footer_.records_offset <= bytes.size() - sizeof footer_);
    const ByteSpan tables = bytes.subspan(footer_.records_offset);
    const size_t table_bytes = tables.size() - sizeof footer_;
    require_intact(footer_.sample_count <= table_bytes / sizeof(pack::Record) &&
                   footer_.class_names_bytes <= table_bytes - footer_.sample_count * sizeof(pack::Record));
    require_intact(libdeflate_crc32(0, tables.data(), tables.size() - sizeof footer_.checksum) ==
                   footer_.checksum);
    ByteSpan remaining_bytes = tables.first(table_bytes).subspan(footer_.sample_count * sizeof(pack::Record));
    for (std::string_view names = as_text(remaining_bytes.first(footer_.class_names_bytes));
         !names.empty();) {
      require_intact(names.back() == '\0');
      names.remove_prefix(class_names_.emplace_back(names.substr(0, names.find('\0'))).size() + 1);
    }
    read_optional_tables(remaining_bytes.subspan(footer_.class_names_bytes));
    require_intact(footer_.channel_count >= 1 && footer_.channel_count <= max_channel_count);
  }

  void read_optional_tables(ByteSpan bytes) {
    const auto take_table = [&](uint64_t row_count, uint64_t row_bytes) {
      require_intact(row_bytes == 0 || row_count <= bytes.size() / row_bytes);
      return std::exchange(bytes, bytes.subspan(row_count * row_bytes)).first(row_count * row_bytes);
    };
    class_ids_.resize(footer_.has_class_ids != 0 ? class_names_.size() : 0);
    for (int64_t& id : class_ids_) id = load_unaligned<int64_t>(take_table(1, sizeof id));
    vector_length_ = footer_.has_vectors != 0 ? class_names_.size() : 0;
    vectors_ = take_table(footer_.sample_count, vector_length_ * sizeof(float));
    if (footer_.image_id_type != pack::ImageIdType::none)
      image_ids_ = take_table(footer_.sample_count, sizeof(uint64_t));
    if (footer_.image_id_type == pack::ImageIdType::text && !image_ids_.empty())
      image_id_text_ = as_text(take_table(load_unaligned<uint64_t>(image_ids_.last(sizeof(uint64_t))), 1));
    stored_options_ = parse_yaml(as_text(bytes), path_);
    require_intact(stored_options_.kind == ConfigNode::Kind::null ||
                   stored_options_.kind == ConfigNode::Kind::map);
    value_ranges_ = get_configured_ranges({.inferred_options = stored_options_});
  }

  void resolve_mask_options(const SourceOptions& options) {
    pack::check_mask_encoding(*this, path_, options);
    MaskOptions mask_options = options.masks;
    if (!mask_options.needs_class_count || mask_options.class_count > 0 || !class_names_.empty()) return;
    class_names_ = options.class_names;
    if (class_names_.empty()) {
      const int class_count = pack::infer_mask_class_count(*this, path_, options);
      for (int label = 0; label < class_count; ++label) class_names_.push_back(std::to_string(label));
      stored_options_[pack::class_count_key] = ConfigNode::make_scalar(std::to_string(class_count));
    }
    mask_options.class_count = static_cast<int>(class_names_.size());
    label_mapper_.emplace(mask_options);
  }

  // Versions 1 and 2 store no value range, and scale a 16-bit file by the full range of its type.
  void infer_legacy_options() {
    ValueRanges ranges = find_used_ranges(*this);
    ranges[SampleType::uint8].reset();
    if (ConfigNode value = ranges.to_config(); !value.keys.empty())
      stored_options_["value_range"] = std::move(value);
  }

  std::vector<float> read_vector(int64_t index) const {
    std::vector<float> values(vector_length_ > 0 ? class_names_.size() : 0);
    for (size_t column = 0; column < vector_length_; ++column) {
      const size_t label = remap_label(static_cast<int64_t>(column));
      if (label >= values.size())
        fail_input("{} has {} classes, but the training set has {}; use datasets with the same classes",
                   path_, vector_length_, values.size());
      values[label] =
          load_unaligned<float>(vectors_.subspan((index * vector_length_ + column) * sizeof(float)));
    }
    return values;
  }

  // Remaps the labels by class name, as for class directories.
  void remap_classes(const std::vector<std::string>& class_names) {
    std::unordered_map<std::string_view, int64_t> label_by_name;
    for (int64_t label = 0; label < std::ssize(class_names); ++label)
      label_by_name.emplace(class_names[label], label);
    // The integer labels of a file list index the training set's classes, regardless of their names.
    const bool match_by_name = std::ranges::all_of(
        class_names_, [&](const std::string& name) { return label_by_name.contains(name); });
    for (int64_t label = 0; label < std::ssize(class_names_); ++label) {
      const std::string& name = class_names_[label];
      if (!label_by_name.contains(name) && name != std::to_string(label)) {
        fail_input("{} has the class {}, which the training set lacks; use datasets with the same classes",
                   path_, name);
      }
      label_remapping_.push_back(match_by_name ? label_by_name[name] : label);
    }
    std::vector<int64_t> ids(class_ids_.empty() ? 0 : class_names.size(), -1);
    for (size_t label = 0; label < class_ids_.size(); ++label) {
      if (label_remapping_[label] < std::ssize(ids)) ids[label_remapping_[label]] = class_ids_[label];
    }
    class_ids_ = std::move(ids);
    class_names_ = class_names;
  }

  pack::Record read_record(int64_t index) const {
    // Overwriting the file in place changes the mapping. The footer ends with the checksum of all records.
    if (load_unaligned<decltype(footer_.checksum)>(file_.bytes().last(sizeof footer_.checksum)) !=
        footer_.checksum)
      fail_input("{} was overwritten or truncated after it was opened; open it again", path_);
    return load_unaligned<pack::Record>(
        file_.bytes().subspan(footer_.records_offset + index * sizeof(pack::Record)));
  }

  SampleSections get_sections(const pack::Record& record) const {
    SampleSections sections;
    uint64_t offset = record.offset;
    for (size_t section = 0; section < sections.size(); offset += record.section_bytes[section++]) {
      require_intact(offset <= footer_.records_offset &&
                     record.section_bytes[section] <= footer_.records_offset - offset);
      sections[section] = file_.bytes().subspan(offset, record.section_bytes[section]);
    }
    return sections;
  }

  SampleSections get_verified_sections(int64_t index) const {
    const pack::Record record = read_record(index);
    const SampleSections sections = get_sections(record);
    // A decoder that skips tiles would miss corruption, so the checksum is verified on a sample's first use.
    if (!is_verified_[index]) {
      if (libdeflate_crc32(0, sections.front().data(),
                           sections.back().data() + sections.back().size() - sections.front().data()) !=
          record.checksum) {
        fail_input("{}: its checksum is wrong", get_sample_name(index));
      }
      is_verified_[index] = true;
    }
    return sections;
  }

  int64_t remap_label(int64_t stored_label) const {
    return stored_label >= 0 && stored_label < std::ssize(label_remapping_) ? label_remapping_[stored_label]
                                                                            : stored_label;
  }

  std::vector<Box> parse_boxes(ByteSpan bytes) const {
    std::vector<Box> boxes;
    for (; bytes.size() >= sizeof(pack::StoredBox); bytes = bytes.subspan(sizeof(pack::StoredBox))) {
      const auto box = load_unaligned<pack::StoredBox>(bytes);
      boxes.push_back({box.left, box.top, box.right, box.bottom, remap_label(box.label), 1,
                       box.crowd_flag != 0, box.crowd_flag == 2});
    }
    return boxes;
  }

  ImageView make_image_view(ByteSpan bytes, const pack::Record& record, int channel_count,
                            SampleType sample_type = SampleType::uint8) const {
    const int pixel_bytes = channel_count * get_sample_bytes(sample_type);
    const Rect region{0, 0, record.width, record.height};
    require_intact(!region.empty() && region.size().get_area() <= max_image_pixel_count &&
                   region.size().get_area() * pixel_bytes == std::ssize(bytes));
    return {bytes.data(), static_cast<ptrdiff_t>(record.width) * pixel_bytes, channel_count, region,
            sample_type};
  }

  ImageView read_mask(int64_t index, ByteSpan bytes, const pack::Record& record, Buffer& buffer) const {
    const ImageView stored_mask = make_image_view(
        bytes, record, std::ssize(bytes) > Size{record.width, record.height}.get_area() ? 2 : 1);
    try {
      return label_mapper_ ? label_mapper_->remap_mask(stored_mask, buffer) : stored_mask;
    } catch (const InputError& error) {
      fail_input("{}: {}", get_sample_name(index), error.what());
    }
  }

  std::string path_;
  MappedFile file_;
  pack::Footer footer_;
  std::vector<std::string> class_names_;
  std::vector<std::string> warnings_;
  std::vector<int64_t> class_ids_;
  ByteSpan vectors_;
  size_t vector_length_ = 0;
  ByteSpan image_ids_;
  std::string_view image_id_text_;
  bool is_legacy_ = false;  // Whether the version is 1 or 2.
  ConfigNode stored_options_;
  ValueRanges value_ranges_;
  std::vector<int64_t> label_remapping_;
  std::optional<MaskLabelMapper> label_mapper_;
  mutable std::vector<std::atomic<bool>> is_verified_;
};

}  // namespace

SourcePtr open_pack(const std::filesystem::path& path, const SourceOptions& options) {
  return std::make_shared<PackSource>(path, options);
}

}  // namespace headrace
