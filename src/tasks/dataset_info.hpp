#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/sources/target_fields.hpp"

namespace headrace {

class Source;

/// The properties of the training dataset that a task is built from.
struct DatasetInfo {
  TargetFields fields;
  int64_t sample_count = 0;
  int64_t class_count = 0;
  int channel_count = 3;
  int view_count = 1;
  std::vector<std::string> class_names;  ///< For text recognition, the alphabet.
  /// For text recognition, whether the lines are right-to-left paragraphs. The model then reads and emits
  /// characters in visual order, while transcriptions and predictions are in logical order.
  bool is_right_to_left = false;
  std::shared_ptr<const Source> training_set;  ///< Null if the command does not open it.
};

/// A warning about one sample, which is shown to the user.
struct SampleWarning {
  bool is_training = true;  ///< False for a sample of the validation set.
  int64_t sample_index = 0;
  std::string message;
};

}  // namespace headrace
