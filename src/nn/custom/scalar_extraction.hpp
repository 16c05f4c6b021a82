#pragma once

#include <optional>
#include <string>
#include <vector>

namespace headrace {

/// A scalar that a traced module derives from the values of its inputs. The trace records it as a constant.
struct ScalarExtraction {
  std::string origin;  ///< The module's name and, if known, the source location.
  bool is_boolean;
};

/// While it exists, appends the scalar extractions of the modules that this thread traces to `extractions`.
class ScalarExtractionRecorder {
 public:
  /// The module receives the negated value of the boolean extraction with the index `negated_index`.
  explicit ScalarExtractionRecorder(std::vector<ScalarExtraction>& extractions,
                                    std::optional<size_t> negated_index = {});
  ScalarExtractionRecorder(const ScalarExtractionRecorder&) = delete;
  ScalarExtractionRecorder& operator=(const ScalarExtractionRecorder&) = delete;
  ~ScalarExtractionRecorder();

  /// Returns whether the value of `extraction` must be negated.
  bool record_extraction(ScalarExtraction extraction) const;

 private:
  std::vector<ScalarExtraction>& extractions_;
  std::optional<size_t> negated_index_;
};

}  // namespace headrace
