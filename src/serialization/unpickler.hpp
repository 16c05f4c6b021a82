#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/file_io.hpp"

namespace headrace {

/// Parses a Python pickle without executing it: a call is only recorded, with its arguments. The classes that
/// the pickle references therefore need not be known or trusted.
class Unpickler {
 public:
  struct Value {
    /// Floats, None and all other values that the loader does not need have the kind `other`.
    enum class Kind { other, integer, text, sequence, global, call, persistent_id };

    Kind kind = Kind::other;
    int64_t integer = 0;
    std::string_view text;  ///< For a global, the name without its module.
    /// The indices of a sequence's elements, of a callable and its arguments, or of a persistent id.
    std::vector<size_t> items;
    std::vector<size_t> entries;  ///< For any dictionary class, the indices of alternating keys and values.
  };

  /// Parses one pickle from the start of `bytes`, which must outlive this object. Throws InputError, which
  /// reports `file_name` as corrupt.
  Unpickler(ByteSpan bytes, std::string file_name);

  /// Returns the bytes that follow the pickle.
  ByteSpan remaining_bytes() const { return remaining_bytes_; }
  const Value& get_root() const { return values_[stack_.back()]; }
  /// Returns the number of values. `Value::items` and `Value::entries` contain indices for `operator[]`.
  size_t size() const { return values_.size(); }
  const Value& operator[](size_t index) const { return values_[index]; }
  /// Returns the item of `value` at `index`. Throws InputError if `index` is out of range.
  const Value& get_item(const Value& value, size_t index) const;
  [[noreturn]] void throw_corrupt() const;

 private:
  bool execute_opcode();
  std::string_view read_bytes(uint64_t byte_count);
  std::string_view read_line();
  uint64_t read_unsigned(size_t byte_count);
  void push(Value value);
  size_t top() const;
  std::vector<size_t> pop(size_t count);
  std::vector<size_t> pop_to_mark();
  void extend_top(std::vector<size_t> Value::* member, const std::vector<size_t>& indices);
  void store_memo(uint64_t key);
  void load_memo(uint64_t key);

  std::string file_name_;
  ByteSpan remaining_bytes_;
  std::vector<Value> values_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, size_t> memo_;
};

}  // namespace headrace
