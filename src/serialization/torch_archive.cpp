#include "serialization/torch_archive.hpp"

#include <caffe2/serialize/inline_container.h>

#include <set>

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "serialization/code_file.hpp"
#include "serialization/unpickler.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using Value = Unpickler::Value;
using Kind = Value::Kind;

/// The first bytes of a `torch.save` file from before PyTorch 1.6: a pickled magic number.
constexpr std::string_view legacy_magic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46";

/// Collects the tensors in the nested dictionaries of a `torch.save` pickle.
class TensorCollector {
 public:
  /// Returns the elements of the storage that has the given key and dtype.
  using StorageReader = std::function<at::Tensor(std::string_view key, at::ScalarType dtype)>;

  TensorCollector(const Unpickler& unpickler, StorageReader read_storage)
      : unpickler_(unpickler), read_storage_(std::move(read_storage)) {
    collect_tensors(unpickler.get_root(), "", 0);
  }

  /// Returns the dtype of a storage, whose persistent id is the tuple ("storage", class, key, ...).
  static std::optional<at::ScalarType> get_storage_dtype(const Unpickler& unpickler,
                                                         const Value& storage_id) {
    static const std::map<std::string_view, at::ScalarType> dtypes{
        {"FloatStorage", at::kFloat},       {"DoubleStorage", at::kDouble}, {"HalfStorage", at::kHalf},
        {"BFloat16Storage", at::kBFloat16}, {"LongStorage", at::kLong},     {"IntStorage", at::kInt},
        {"ShortStorage", at::kShort},       {"CharStorage", at::kChar},     {"ByteStorage", at::kByte},
        {"BoolStorage", at::kBool}};
    const auto it = dtypes.find(unpickler.get_item(storage_id, 1).text);
    return it != dtypes.end() ? std::optional(it->second) : std::nullopt;
  }

  StoredTensors tensors;

 private:
  bool is_call_to(const Value& value, std::string_view name_prefix) const {
    return value.kind == Kind::call && unpickler_.get_item(value, 0).text.starts_with(name_prefix);
  }

  void collect_tensors(const Value& value, const std::string& name, int depth) {
    constexpr int max_depth = 8;
    constexpr size_t max_name_length = 1024;
    if (depth > max_depth || name.size() > max_name_length) return;
    if (is_call_to(value, "_rebuild_parameter"))
      return collect_tensors(unpickler_.get_item(unpickler_.get_item(value, 1), 0), name, depth + 1);
    if (is_call_to(value, "_rebuild_tensor")) return add_tensor(unpickler_.get_item(value, 1), name);
    if (!visited_.insert(&value).second) return;
    const auto visit_entry = [&](const Value& key, const Value& child) {
      if (key.kind == Kind::text)
        collect_tensors(child, (name.empty() ? "" : name + ".").append(key.text), depth + 1);
    };
    for (size_t index = 0; index + 1 < value.entries.size(); index += 2)
      visit_entry(unpickler_[value.entries[index]], unpickler_[value.entries[index + 1]]);
    // Python 2 wrote an ordered dictionary as a list of pairs.
    if (!is_call_to(value, "OrderedDict") || unpickler_.get_item(value, 1).items.empty()) return;
    const Value& pairs = unpickler_.get_item(unpickler_.get_item(value, 1), 0);
    if (!visited_.insert(&pairs).second) return;
    for (const size_t pair : pairs.items)
      visit_entry(unpickler_.get_item(unpickler_[pair], 0), unpickler_.get_item(unpickler_[pair], 1));
  }

  /// The arguments are the storage, the offset, the sizes and the strides.
  void add_tensor(const Value& arguments, const std::string& name) {
    const Value& storage_id = unpickler_.get_item(unpickler_.get_item(arguments, 0), 0);
    const auto dtype = get_storage_dtype(unpickler_, storage_id);
    if (!dtype) return;
    const auto read_integers = [&](size_t argument_index) {
      constexpr size_t max_dimension_count = 64;
      const std::vector<size_t>& items = unpickler_.get_item(arguments, argument_index).items;
      if (items.size() > max_dimension_count) unpickler_.throw_corrupt();
      std::vector<int64_t> integers(items.size());
      std::ranges::transform(items, integers.begin(), [&](size_t item) { return unpickler_[item].integer; });
      return integers;
    };
    const std::string_view key = unpickler_.get_item(storage_id, 2).text;
    at::Tensor& storage = storage_cache_[key];
    if (!storage.defined()) storage = read_storage_(key, *dtype);
    tensors[name] =
        storage.as_strided(read_integers(2), read_integers(3), unpickler_.get_item(arguments, 1).integer);
  }

  const Unpickler& unpickler_;
  StorageReader read_storage_;
  std::set<const Value*> visited_;
  std::map<std::string_view, at::Tensor> storage_cache_;
};

StoredTensors read_archive(const fs::path& path) {
  caffe2::serialize::PyTorchStreamReader archive(path.string());
  if (archive.hasRecord("constants.pkl"))
    fail_input("{0} is a TorchScript module, not a state_dict; pass it as backbone={0}", path.string());
  const auto read_record = [&](const std::string& name, at::ScalarType dtype) {
    const auto [data, size] = archive.getRecord(name);
    return copy_to_tensor({static_cast<const uint8_t*>(data.get()), size}, dtype);
  };
  const at::Tensor pickle_bytes = read_record("data.pkl", at::kByte);
  const Unpickler unpickler({pickle_bytes.data_ptr<uint8_t>(), pickle_bytes.nbytes()}, path);
  return TensorCollector(unpickler,
                         [&](std::string_view key, at::ScalarType dtype) {
                           return read_record(fmt::format("data/{}", key), dtype);
                         })
      .tensors;
}

/// Reads the legacy format: three header pickles, the saved object, the storage keys, and then the storages.
StoredTensors read_legacy_format(ByteSpan bytes, const fs::path& path) {
  for (int header_index = 0; header_index < 3; ++header_index)
    bytes = Unpickler(bytes, path).remaining_bytes();
  const Unpickler unpickler(bytes, path);
  const Unpickler keys(unpickler.remaining_bytes(), path);
  std::map<std::string_view, size_t> element_sizes;
  for (size_t index = 0; index < unpickler.size(); ++index) {
    if (unpickler[index].kind != Kind::persistent_id) continue;
    const Value& storage_id = unpickler.get_item(unpickler[index], 0);
    if (const auto dtype = TensorCollector::get_storage_dtype(unpickler, storage_id))
      element_sizes[unpickler.get_item(storage_id, 2).text] = at::elementSize(*dtype);
  }
  std::map<std::string_view, ByteSpan> storages;
  bytes = keys.remaining_bytes();
  for (const size_t key : keys.get_root().items) {
    const size_t element_size = element_sizes[keys[key].text];
    uint64_t element_count = 0;
    if (element_size == 0 || bytes.size() < sizeof element_count) unpickler.throw_corrupt();
    std::memcpy(&element_count, bytes.data(), sizeof element_count);
    bytes = bytes.subspan(sizeof element_count);
    if (element_count > bytes.size() / element_size) unpickler.throw_corrupt();
    storages[keys[key].text] =
        std::exchange(bytes, bytes.subspan(element_count * element_size)).first(element_count * element_size);
  }
  return TensorCollector(
             unpickler,
             [&](std::string_view key, at::ScalarType dtype) { return copy_to_tensor(storages[key], dtype); })
      .tensors;
}

WeightFile read_safetensors(ByteSpan bytes, const fs::path& path) {
  const TensorFile file = parse_safetensors(bytes, path);
  WeightFile weights{.is_checkpoint = is_checkpoint(file)};
  for (const NamedTensor& stored_tensor : file.tensors) {
    if (weights.is_checkpoint && stored_tensor.name.starts_with("optimizer.")) continue;
    const auto dtype = parse_dtype(stored_tensor.dtype);
    if (!dtype)
      fail_input("{} stores {} with the unsupported dtype {}; save it as float32", path.string(),
                 stored_tensor.name, stored_tensor.dtype);
    weights.tensors[stored_tensor.name] =
        copy_to_tensor(stored_tensor.bytes, *dtype).view(stored_tensor.shape);
  }
  return weights;
}

}  // namespace

WeightFile read_weight_file(const fs::path& path) {
  const MappedFile file(path);
  const std::string_view contents = as_text(file.bytes());
  if (find_pickle_fingerprint(contents))
    fail_input("{0} is a module, not a state_dict; pass it as backbone={0}", path.string());
  const bool is_archive = contents.starts_with("PK\x03\x04");
  if (!is_archive && !contents.starts_with(legacy_magic)) {
    if (path.extension() == ".safetensors" || (contents.size() > 8 && contents[8] == '{'))
      return read_safetensors(file.bytes(), path);
    fail_input("{} is neither a safetensors file nor a torch.save file; save or download it again",
               path.string());
  }
  try {
    WeightFile weights{is_archive ? read_archive(path) : read_legacy_format(file.bytes(), path)};
    if (!weights.tensors.empty()) return weights;
  } catch (const c10::Error&) {
    fail_input("{} is truncated or corrupt; save or download it again", path.string());
  }
  fail_input("{} contains no dictionary of tensors; save the module's state_dict(), not the module",
             path.string());
}

}  // namespace headrace
