#pragma once

#include "data/sources/records/schema.hpp"

// Parses the targets of one record. Invalid values throw InputError without a file location.

namespace headrace::records {

/// The boxes of one record, with coordinates as fractions of the image's width and height.
struct RecordBoxes {
  std::vector<Box> boxes;                ///< Labels are as stored, or -1 if the record has none.
  std::vector<std::string> class_names;  ///< Empty, or one name per box.
};

/// Returns the class index, or -1 if the record stores -1 for an unknown class.
int64_t parse_label(const Features& record, const Schema& schema, int64_t first_label);
RecordBoxes parse_boxes(const Features& record, const Schema& schema);
/// Returns the record's text without a byte-order mark or surrounding whitespace.
std::string_view parse_text(const Features& record, const Schema& schema);

}  // namespace headrace::records
