// liblmdb trusts the pages of its file, so a corrupt one crashes it, and its handles must not be used after a
// fork. A child process therefore looks up the byte range of every value, and this process only maps the
// file.

#include "data/sources/tables/containers/lmdb.hpp"

#include <lmdb.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "core/text/line_reader.hpp"
#include "data/external/child_process.hpp"
#include "data/sources/tables/columns.hpp"
#include "data/sources/tables/containers/byte_range_source.hpp"
#include "data/sources/tables/table_options.hpp"
#include "data/sources/tables/table_source.hpp"

namespace headrace::tables {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view success_message = "indexed";

fs::path get_data_path(const fs::path& path) { return fs::is_directory(path) ? path / "data.mdb" : path; }

/// A read-only view of a database. It exists only in the child process, whose exit releases its handles.
class Database {
 public:
  explicit Database(const fs::path& path) {
    MDB_env* environment = nullptr;
    MDB_txn* transaction = nullptr;
    MDB_dbi database = 0;
    check_status(mdb_env_create(&environment));
    mdb_env_set_assert(environment, [](MDB_env* /*environment*/, const char* /*message*/) { _exit(1); });
    // The size that the file declares is often a terabyte.
    check_status(mdb_env_set_mapsize(environment, fs::file_size(path)));
    check_status(mdb_env_open(environment, path.c_str(), MDB_RDONLY | MDB_NOLOCK | MDB_NOSUBDIR, 0));
    check_status(mdb_txn_begin(environment, nullptr, MDB_RDONLY, &transaction));
    check_status(mdb_dbi_open(transaction, nullptr, 0, &database));
    check_status(mdb_cursor_open(transaction, database, &cursor_));
  }

  /// Returns a view of the mapped file. Consecutive keys are found without a search from the root.
  std::optional<std::string_view> find_value(std::string key) const {
    MDB_val key_value{key.size(), key.data()};
    MDB_val value{};
    const int status = mdb_cursor_get(cursor_, &key_value, &value, MDB_SET);
    if (status == MDB_NOTFOUND) return {};
    check_status(status);
    return std::string_view(static_cast<const char*>(value.mv_data), value.mv_size);
  }

 private:
  static void check_status(int status) {
    if (status != MDB_SUCCESS)
      fail_input("cannot be read as LMDB ({}); download it again", mdb_strerror(status));
  }

  MDB_cursor* cursor_ = nullptr;
};

// Returns the address of offset 0 of the mapped file that contains `pointer`, which liblmdb does not expose.
uintptr_t find_mapping_base(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  std::ifstream mappings("/proc/self/maps");
  uintptr_t begin = 0;
  uintptr_t end = 0;
  uintptr_t offset = 0;
  char hyphen = 0;
  for (std::string text; mappings >> std::hex >> begin >> hyphen >> end >> text >> offset;
       std::getline(mappings, text)) {
    if (begin <= address && address < end) return begin - offset;
  }
  fail_input("cannot be indexed, because /proc/self/maps does not list it; mount /proc");
}

// Writes the range of each image, and then of each label if there are any.
void write_value_ranges(const fs::path& path, std::ostream& image_output, std::ostream& label_output) {
  const Database database(path);
  const std::optional<std::string_view> count_text = database.find_value("num-samples");
  const int64_t sample_count = parse_integer(trim_text(count_text.value_or(""), " \r\n")).value_or(0);
  if (sample_count <= 0) {
    fail_input(
        "is an LMDB database without a positive count in the key num-samples; use the keys num-samples, "
        "image-000000001 and "
        "label-000000001, or read it with a Python dataset");
  }
  const uintptr_t base = find_mapping_base(count_text->data());
  const int64_t first_number = database.find_value("image-000000000") ? 0 : 1;
  const auto write_ranges = [&](std::string_view prefix, std::ostream& output) {
    for (int64_t number = first_number; number < first_number + sample_count; ++number) {
      const std::string key = fmt::format("{}-{:09}", prefix, number);
      const std::optional<std::string_view> value = database.find_value(key);
      if (!value)
        fail_input("has no LMDB key {}, although num-samples is {}; write the database again", key,
                   sample_count);
      const ByteRange range{reinterpret_cast<uintptr_t>(value->data()) - base, value->size()};
      output.write(reinterpret_cast<const char*>(&range), sizeof range);
    }
    if (!output.flush()) throw std::bad_alloc();
  };
  write_ranges("image", image_output);
  if (database.find_value(fmt::format("label-{:09}", first_number))) write_ranges("label", label_output);
}

struct DatabaseIndex {
  std::vector<ByteRange> images;
  std::vector<ByteRange> labels;
};

DatabaseIndex index_database(const fs::path& path, const MappedFile& file) {
  const MemoryFile image_file;
  const MemoryFile label_file;
  const MemoryFile message_file;
  run_child_process([&] {
    for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) std::signal(signal, _exit);
    std::ofstream image_output(image_file.get_path(), std::ios::binary);
    std::ofstream label_output(label_file.get_path(), std::ios::binary);
    std::string message(success_message);
    try {
      write_value_ranges(path, image_output, label_output);
    } catch (const InputError& error) {
      message = error.what();
    }
    std::ofstream(message_file.get_path()) << message;
    return 0;
  });
  const std::string corruption_message =
      fmt::format("{} is a truncated or corrupt LMDB file; download it again", path.string());
  const std::string message = read_file(message_file.get_path());
  if (message.empty()) throw InputError(corruption_message);
  if (message != success_message) fail_input("{} {}", path.string(), message);
  return {parse_byte_ranges(as_bytes(read_file(image_file.get_path())), file, corruption_message),
          parse_byte_ranges(as_bytes(read_file(label_file.get_path())), file, corruption_message)};
}

}  // namespace

bool probe_lmdb(const fs::path& path, const SourceOptions& /*options*/) {
  if (fs::is_directory(path)) return fs::is_regular_file(get_data_path(path));
  constexpr size_t page_header_bytes = 16;
  const MappedFile file(path);
  return as_text(file.bytes())
      .substr(std::min(page_header_bytes, file.bytes().size()))
      .starts_with("\xde\xc0\xef\xbe");
}

SourcePtr open_lmdb(const fs::path& path, const SourceOptions& user_options) {
  SourceOptions options = user_options;
  options.tables = resolve_table_options(user_options);
  const fs::path data_path = get_data_path(path);
  const auto file = std::make_shared<const MappedFile>(data_path);
  DatabaseIndex ranges = index_database(data_path, *file);

  Table table(data_path);
  table.location_prefix = data_path.string() + ", sample ";
  table.column_names = {"label"};
  size_t label_bytes = 0;
  for (const ByteRange& range : ranges.labels) {
    std::string_view label = as_text(file->bytes().subspan(range.offset, range.size));
    label_bytes += label.size();
    // The values of a corrupt file may overlap.
    if (label_bytes > file->bytes().size() || label.size() > max_line_bytes || !is_utf8(label)) {
      table.errors.add(
          fmt::format("{}{}: the label is not UTF-8 text of at most {} bytes; write the database again",
                      table.location_prefix, table.get_row_count() + 1, max_line_bytes));
      label = "";
    }
    table.add_row({&label, 1}, table.get_row_count() + 1);
  }
  SourcePtr images = make_byte_range_source(file, std::move(ranges.images), table.location_prefix);
  if (ranges.labels.empty()) return images;
  if (is_text_requested(options) ||
      (!has_targets_other_than(options.required_fields, {}) && options.tables.label_type == "auto"))
    return make_text_table_source(table, std::move(images), 0, options);
  TableLabels labels = read_labels(table, select_label_columns(table, {}, options), options);
  return make_table_source(table, std::move(images), std::move(labels), user_options.tables);
}

}  // namespace headrace::tables
