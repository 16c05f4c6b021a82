// A cache entry has one pack for each column of images, `columns.jsonl` with the other columns, and
// `manifest.json`. python/headrace/_parquet.py describes the files that it writes.

#include "data/sources/tables/containers/parquet_cache.hpp"

#include <nlohmann/json.hpp>

#include "core/hash.hpp"
#include "core/text/table_reader.hpp"
#include "data/cache/cache_entry.hpp"
#include "data/external/python_process.hpp"
#include "data/sources/pack/pack.hpp"
#include "data/sources/tables/containers/byte_range_source.hpp"
#include "data/sources/tables/json_lines.hpp"

namespace headrace::tables {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t cache_format_version = 1;

// Hides the pack's channel count and value range, so that they are inferred as for image files.
class CachedImageSource : public NumberedImageSource {
 public:
  CachedImageSource(const fs::path& pack_path, std::string name_prefix, std::shared_ptr<const CacheHold> hold)
      : NumberedImageSource(std::move(name_prefix)), hold_(std::move(hold)), pack_(open_pack(pack_path)) {}

  int64_t size() const override { return pack_->size(); }
  Sample read_sample(int64_t index, Buffer& buffer) const override {
    return pack_->read_sample(index, buffer);
  }
  StorageHash hash_storage(int64_t index) const override { return pack_->hash_storage(index); }
  uint64_t compute_fingerprint() const override { return pack_->compute_fingerprint(); }

 private:
  std::shared_ptr<const CacheHold> hold_;
  SourcePtr pack_;
};

struct Manifest {
  std::vector<std::string> image_columns;
  std::map<std::string, std::vector<std::string>> class_names;
};

Manifest read_manifest(const fs::path& directory) {
  try {
    const auto manifest = nlohmann::json::parse(read_file(directory / "manifest.json"));
    return {manifest.at("image_columns"), manifest.at("class_names")};
  } catch (const nlohmann::json::exception&) {
    fail_input("the cache entry {} is corrupt; remove it", directory.string());
  }
}

fs::path get_column_path(const fs::path& directory, size_t column, std::string_view extension) {
  return directory / fmt::format("images-{}.{}", column, extension);
}

void convert_files(const fs::path& path, std::span<const fs::path> files, const fs::path& directory) {
  std::string request = directory;
  for (const fs::path& file : files) request.append(1, '\0').append(file);
  fs::create_directory(directory);
  call_python_module("_parquet", request, fmt::format("reading the Parquet data {}", path.string()));
  const Manifest manifest = read_manifest(directory);
  for (size_t column = 0; column < manifest.image_columns.size(); ++column) {
    const fs::path bytes_path = get_column_path(directory, column, "bytes");
    const fs::path ranges_path = get_column_path(directory, column, "ranges");
    const auto file = std::make_shared<const MappedFile>(bytes_path);
    auto ranges = parse_byte_ranges(MappedFile(ranges_path).bytes(), *file,
                                    bytes_path.string() + " is truncated; open the dataset again");
    write_pack(*make_byte_range_source(file, std::move(ranges), ""),
               get_column_path(directory, column, "pack"), {.copies_files = true});
    fs::remove(bytes_path);
    fs::remove(ranges_path);
  }
}

ParquetContents read_cache_entry(const fs::path& path, const fs::path& directory,
                                 const std::shared_ptr<const CacheHold>& hold) {
  Manifest manifest = read_manifest(directory);
  ParquetContents contents{read_json_lines(directory / "columns.jsonl"), std::move(manifest.image_columns)};
  Table& table = contents.table;
  table.errors.throw_if_any();
  table.path = path;
  table.location_prefix = path.string() + ", row ";
  for (auto& [name, class_names] : manifest.class_names) {
    if (const std::optional<size_t> column = find_column(table.column_names, name))
      table.declared_class_names[*column] = std::move(class_names);
  }
  for (size_t column = 0; column < contents.image_column_names.size(); ++column) {
    contents.image_columns.push_back(std::make_shared<CachedImageSource>(
        get_column_path(directory, column, "pack"), table.location_prefix, hold));
    if (contents.image_columns.back()->size() != table.get_row_count())
      fail_input("the cache entry {} is truncated; remove it", directory.string());
  }
  return contents;
}

}  // namespace

ParquetContents read_parquet_files(const fs::path& path, std::span<const fs::path> files) {
  Hasher version;
  version.add(cache_format_version);
  for (const fs::path& file : files) version.add(hash_file_version(file));
  const auto hold = std::make_shared<const CacheHold>();
  const fs::path entry = hold_cache_entry(cache_kind::parquet, files, *hold);
  const fs::path directory = entry / fmt::format("{:016x}", version.value());
  std::optional<ParquetContents> contents;
  // A missing or corrupt entry is converted again.
  const auto try_read_entry = [&] {
    return ErrorCollector().try_call([&] { contents = read_cache_entry(path, directory, hold); });
  };
  if (try_read_entry()) return *std::move(contents);
  const CacheEntryLock lock(entry);
  if (try_read_entry()) return *std::move(contents);
  lock.clear_entry();
  try {
    convert_files(path, files, entry / "new");
  } catch (...) {
    lock.clear_entry();
    throw;
  }
  fs::rename(entry / "new", directory);
  shrink_cache();
  return read_cache_entry(path, directory, hold);
}

}  // namespace headrace::tables
