#pragma once

#include <filesystem>

#include "data/sources/segmentation/mask_encoding.hpp"
#include "data/sources/source.hpp"
#include "image/mask.hpp"

namespace headrace {

/// What a dataset's directory layout determines about its labels.
struct LayoutLabels {
  std::optional<MaskEncoding> encoding;
  std::vector<std::string> class_names;
};

/// Converts the masks of one dataset to validated class indices (see image/mask.hpp). Its const methods are
/// thread-safe, and throw InputError without a file location.
class MaskLabelMapper {
 public:
  /// `directory` may contain the class names or a color map. Unless the options or `layout_labels` determine
  /// the encoding and the class count, the constructor infers them from `files`. Throws InputError.
  MaskLabelMapper(const SourceOptions& options, const std::filesystem::path& directory,
                  const MaskFiles& files, const LayoutLabels& layout_labels = {});
  /// Creates a mapper for masks that already contain class indices, possibly from different options.
  explicit MaskLabelMapper(const MaskOptions& options) : options_(options) {}

  const std::vector<std::string>& get_class_names() const { return color_map_.class_names; }
  /// See `Source::get_inferred_options`.
  const ConfigNode& get_inferred_options() const { return inferred_options_; }
  std::vector<std::string> get_warnings() const;
  /// Returns a hash that distinguishes different mappings of the same files to classes.
  uint64_t compute_fingerprint() const;

  /// Builds a sample from an encoded image and an encoded mask. The mask is aligned with the EXIF-oriented
  /// image. The sample's image and mask are stored in `buffer`, which must not contain the inputs.
  Sample make_sample(ByteSpan image, ByteSpan mask, Buffer& buffer) const;
  Sample make_sample(ByteSpan image, const RawMask& mask, Buffer& buffer) const;
  /// Applies this mapper's options to a mask of class indices, and stores the result in `buffer`.
  ImageView remap_mask(const ImageView& mask, Buffer& buffer) const;

 private:
  static constexpr std::string_view foreground_255_hint =
      "save every foreground as 1, or set mask_encoding to indices if 255 marks unlabeled pixels";

  void resolve_class_names(const SourceOptions& options, const LayoutLabels& layout_labels);
  void resolve_encoding(const SourceOptions& options, const MaskFiles& files,
                        const LayoutLabels& layout_labels);
  void resolve_class_count(const ConfigNode& stored_options, const MaskFiles& files);
  void check_foreground_values(const SourceOptions& options, const MaskFiles& files);
  int64_t get_ignore_index() const;

  RawMask decode_mask(ByteSpan file) const;
  int64_t map_to_label(const RawMask& mask, const MaskRun& run) const;
  int64_t map_color(uint32_t color, bool may_be_void, const MaskRun& run) const;
  int64_t map_value(uint32_t value, const MaskRun& run) const;
  int64_t validate_label(int64_t label, const MaskRun& run) const;

  MaskOptions options_;  // `class_count` is 0 if any label is allowed.
  MaskEncoding encoding_ = MaskEncoding::indices;
  ColorMap color_map_;
  bool has_gray_color_map_ = false;
  bool rejects_foreground_255_ = false;  // Whether a mask of only 0 and 255 is an error.
  ReferencePalette reference_palette_;
  ConfigNode inferred_options_;
};

}  // namespace headrace
