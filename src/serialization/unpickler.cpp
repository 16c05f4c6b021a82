#include "serialization/unpickler.hpp"

#include <cstring>
#include <utility>

#include "core/error.hpp"

namespace headrace {
namespace {

using Kind = Unpickler::Value::Kind;

/// This limit is hundreds of times the value count of a large model's checkpoint.
constexpr size_t max_value_count = size_t{1} << 24;

// The opcodes of protocols 2 to 5, under their names in Python's pickletools.
// clang-format off
enum class Opcode : uint8_t {
  mark = '(', stop = '.', pop = '0', pop_mark = '1', binfloat = 'G', int_line = 'I', binint = 'J', binint1 = 'K',
  long_line = 'L', binint2 = 'M', none = 'N', binpersid = 'Q', reduce = 'R', binstring = 'T',
  short_binstring = 'U', binunicode = 'X', binbytes = 'B', short_binbytes = 'C', append = 'a', build = 'b',
  global = 'c', appends = 'e', binget = 'h', long_binget = 'j', binput = 'q', long_binput = 'r', setitem = 's',
  tuple = 't', setitems = 'u', empty_tuple = ')', empty_list = ']', empty_dict = '}', proto = 0x80, newobj = 0x81,
  tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87, newtrue = 0x88, newfalse = 0x89, long1 = 0x8a, long4 = 0x8b,
  short_binunicode = 0x8c, binunicode8 = 0x8d, binbytes8 = 0x8e, empty_set = 0x8f, additems = 0x90,
  frozenset = 0x91, newobj_ex = 0x92, stack_global = 0x93, memoize = 0x94, frame = 0x95, bytearray8 = 0x96,
};
// clang-format on

/// Decodes a little-endian two's complement integer. Only the low 64 bits are used.
int64_t decode_signed(std::string_view bytes) {
  int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

}  // namespace

Unpickler::Unpickler(ByteSpan bytes, std::string file_name)
    : file_name_(std::move(file_name)), remaining_bytes_(bytes) {
  while (execute_opcode()) {
  }
  top();
}

void Unpickler::throw_corrupt() const {
  fail_input("{} is truncated or corrupt; save or download it again", file_name_);
}

const Unpickler::Value& Unpickler::get_item(const Value& value, size_t index) const {
  if (index >= value.items.size()) throw_corrupt();
  return values_[value.items[index]];
}

std::string_view Unpickler::read_bytes(uint64_t byte_count) {
  if (byte_count > remaining_bytes_.size()) throw_corrupt();
  return as_text(std::exchange(remaining_bytes_, remaining_bytes_.subspan(byte_count)).first(byte_count));
}

std::string_view Unpickler::read_line() {
  const std::string_view line = read_bytes(as_text(remaining_bytes_).find('\n'));
  read_bytes(1);
  return line;
}

uint64_t Unpickler::read_unsigned(size_t byte_count) {
  uint64_t value = 0;
  std::memcpy(&value, read_bytes(byte_count).data(), byte_count);
  return value;
}

void Unpickler::push(Value value) {
  if (values_.size() == max_value_count)
    fail_input("{} contains more than {} Python objects; save only the state_dict", file_name_,
               max_value_count);
  stack_.push_back(values_.size());
  values_.push_back(std::move(value));
}

size_t Unpickler::top() const {
  if (stack_.empty()) throw_corrupt();
  return stack_.back();
}

std::vector<size_t> Unpickler::pop(size_t count) {
  if (count > stack_.size()) throw_corrupt();
  std::vector<size_t> popped_items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return popped_items;
}

std::vector<size_t> Unpickler::pop_to_mark() {
  if (marks_.empty() || marks_.back() > stack_.size()) throw_corrupt();
  const size_t count = stack_.size() - marks_.back();
  marks_.pop_back();
  return pop(count);
}

void Unpickler::extend_top(std::vector<size_t> Value::* member, const std::vector<size_t>& indices) {
  std::vector<size_t>& target = values_[top()].*member;
  target.insert(target.end(), indices.begin(), indices.end());
}

void Unpickler::store_memo(uint64_t key) { memo_[key] = top(); }

void Unpickler::load_memo(uint64_t key) {
  const auto it = memo_.find(key);
  if (it == memo_.end()) throw_corrupt();
  stack_.push_back(it->second);
}

bool Unpickler::execute_opcode() {
  const auto push_integer = [&](int64_t value) { push({.kind = Kind::integer, .integer = value}); };
  const auto push_text = [&](size_t length_bytes) {
    push({.kind = Kind::text, .text = read_bytes(read_unsigned(length_bytes))});
  };
  const auto push_container = [&](Kind kind, std::vector<size_t> items) {
    push({.kind = kind, .items = std::move(items)});
  };
  const auto opcode = static_cast<Opcode>(read_unsigned(1));
  // clang-format off
  switch (opcode) {
    case Opcode::stop: return false;
    case Opcode::proto: read_bytes(1); break;
    case Opcode::frame: read_bytes(8); break;
    case Opcode::mark: marks_.push_back(stack_.size()); break;
    case Opcode::pop: case Opcode::build: pop(1); break;
    case Opcode::pop_mark: pop_to_mark(); break;

    case Opcode::none: case Opcode::newtrue: case Opcode::newfalse: case Opcode::empty_dict: push({}); break;
    case Opcode::binfloat: read_bytes(8); push({}); break;
    case Opcode::int_line: case Opcode::long_line: read_line(); push({}); break;
    case Opcode::binint1: push_integer(static_cast<int64_t>(read_unsigned(1))); break;
    case Opcode::binint2: push_integer(static_cast<int64_t>(read_unsigned(2))); break;
    case Opcode::binint: push_integer(decode_signed(read_bytes(4))); break;
    case Opcode::long1: push_integer(decode_signed(read_bytes(read_unsigned(1)))); break;
    case Opcode::long4: push_integer(decode_signed(read_bytes(read_unsigned(4)))); break;
    case Opcode::short_binunicode: case Opcode::short_binstring: case Opcode::short_binbytes: push_text(1); break;
    case Opcode::binunicode: case Opcode::binstring: case Opcode::binbytes: push_text(4); break;
    case Opcode::binunicode8: case Opcode::binbytes8: case Opcode::bytearray8: push_text(8); break;

    case Opcode::empty_tuple: case Opcode::empty_list: case Opcode::empty_set: push_container(Kind::sequence, {}); break;
    case Opcode::tuple1: push_container(Kind::sequence, pop(1)); break;
    case Opcode::tuple2: push_container(Kind::sequence, pop(2)); break;
    case Opcode::tuple3: push_container(Kind::sequence, pop(3)); break;
    case Opcode::tuple: case Opcode::frozenset: push_container(Kind::sequence, pop_to_mark()); break;
    case Opcode::append: extend_top(&Value::items, pop(1)); break;
    case Opcode::appends: case Opcode::additems: extend_top(&Value::items, pop_to_mark()); break;
    case Opcode::setitem: extend_top(&Value::entries, pop(2)); break;
    case Opcode::setitems: extend_top(&Value::entries, pop_to_mark()); break;

    case Opcode::global: read_line(); push({.kind = Kind::global, .text = read_line()}); break;
    case Opcode::stack_global: push({.kind = Kind::global, .text = values_[pop(2)[1]].text}); break;
    case Opcode::reduce: case Opcode::newobj: push_container(Kind::call, pop(2)); break;
    case Opcode::newobj_ex: push_container(Kind::call, pop(3)); break;
    case Opcode::binpersid: push_container(Kind::persistent_id, pop(1)); break;

    case Opcode::binput: store_memo(read_unsigned(1)); break;
    case Opcode::long_binput: store_memo(read_unsigned(4)); break;
    case Opcode::memoize: store_memo(memo_.size()); break;
    case Opcode::binget: load_memo(read_unsigned(1)); break;
    case Opcode::long_binget: load_memo(read_unsigned(4)); break;
    default: throw_corrupt();
  }
  // clang-format on
  return true;
}

}  // namespace headrace
