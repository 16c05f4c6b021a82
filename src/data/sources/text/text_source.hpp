#pragma once

#include <filesystem>
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/source.hpp"
#include "data/sources/source_options.hpp"

// Reads images of text lines with their transcriptions. Every function in this file throws InputError for
// invalid input.

namespace headrace {

/// The maximum size of one transcription, in UTF-8.
constexpr size_t max_text_bytes = 4096;

/// The image paths and texts that the directory reader and the list reader collect.
struct Transcripts {
  /// Adds a sample, and normalizes its text to NFC. `location` is the prefix of error messages.
  void add(std::string_view image_path, std::string_view text, std::string_view location);

  StringTable image_paths;
  StringTable texts;
  std::vector<std::string> warnings;
};

/// Creates a text-line source whose classes are the alphabet: `options.class_names`, or the characters in the
/// file `options.alphabet_path`, or else the characters of the texts in code point order. `path` is the
/// dataset's path, and image paths are relative to `root`.
SourcePtr make_text_source(const std::filesystem::path& path, const std::filesystem::path& root,
                           Transcripts transcripts, const SourceOptions& options);
/// Creates a text-line source from `images` that are not separate files.
SourcePtr make_text_source(const std::filesystem::path& path, SourcePtr images, Transcripts transcripts,
                           const SourceOptions& options);

/// Checks the alphabet stored in a pack against `options`, and returns the source's warnings.
std::vector<std::string> check_stored_alphabet(const std::filesystem::path& path,
                                               const std::vector<std::string>& stored_alphabet,
                                               const SourceOptions& options);

}  // namespace headrace
