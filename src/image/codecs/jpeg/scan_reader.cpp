#include "image/codecs/jpeg/scan_reader.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace headrace::jpeg {
namespace {

// Storing one state per this many bytes keeps an index under 5% of the file size.
constexpr int64_t bytes_per_state = 256;

bool is_restart_marker(uint8_t marker) { return marker >= 0xd0 && marker <= 0xd7; }

// Returns whether `marker` is EOI, a table definition, DNL, DRI, an APPn segment or a comment.
bool may_follow_scan(uint8_t marker) {
  return marker == 0xd9 || marker == 0xc4 || (marker >= 0xdb && marker <= 0xdd) ||
         (marker >= 0xe0 && marker <= 0xef) || marker == 0xfe;
}

template <class T>
void append_bytes(std::vector<uint8_t>& out, const T& value) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&value);
  out.insert(out.end(), bytes, bytes + sizeof value);
}

}  // namespace

bool ScanReader::open(const ScanLayout& layout, ByteSpan data, ByteSpan index) {
  layout_ = layout;
  segment_mcu_count_ = layout.restart_interval != 0 ? layout.restart_interval : layout.mcu_count;
  mcu_index_ = segment_index_ = index_spacing_ = 0;
  state_ = {};
  extraneous_bytes_ = 0;
  if (index.size() >= sizeof index_spacing_) {
    std::memcpy(&index_spacing_, index.data(), sizeof index_spacing_);
    index_states_ = index.subspan(sizeof index_spacing_);
    if (index_spacing_ < 1 ||
        index_states_.size() != ((layout.mcu_count - 1) / index_spacing_ + 1) * sizeof(ScanState))
      return false;
  }
  return remove_byte_stuffing(data) &&
         std::ssize(segment_end_bits_) > (layout.mcu_count - 1) / segment_mcu_count_;
}

bool ScanReader::remove_byte_stuffing(ByteSpan data) {
  uint8_t* out = buffer_.reserve(data.size() + mcu_overrun_bytes);
  data_ = out;
  segment_end_bits_.clear();
  const uint8_t* end = data.data() + data.size();
  for (const uint8_t* in = data.data();;) {
    const auto* escape = static_cast<const uint8_t*>(std::memchr(in, 0xff, end - in));
    if (escape == nullptr) return false;
    out = std::copy(in, escape + 1, out);
    in = std::find_if(escape, end, [](uint8_t byte) { return byte != 0xff; });
    if (in == end) return false;
    const uint8_t marker = *in++;
    if (marker == 0) continue;
    --out;
    if (is_restart_marker(marker) && marker != 0xd0 + segment_end_bits_.size() % 8) return false;
    segment_end_bits_.push_back(static_cast<uint32_t>(out - data_) * 8);
    if (!is_restart_marker(marker)) return may_follow_scan(marker);
  }
}

void ScanReader::seek_toward_mcu(int mcu_index) {
  if (mcu_index / segment_mcu_count_ > segment_index_) {
    segment_index_ = mcu_index / segment_mcu_count_;
    mcu_index_ = segment_index_ * segment_mcu_count_;
    state_ = {segment_end_bits_[segment_index_ - 1]};
  }
  if (index_spacing_ != 0 && mcu_index / index_spacing_ * index_spacing_ > mcu_index_) {
    mcu_index_ = mcu_index / index_spacing_ * index_spacing_;
    std::memcpy(&state_, &index_states_[mcu_index / index_spacing_ * sizeof state_], sizeof state_);
  }
}

// Skips the MCUs before `mcu_index`.
bool ScanReader::advance_to_mcu(int mcu_index) {
  if (mcu_index == mcu_index_ && mcu_index != (segment_index_ + 1) * segment_mcu_count_) return true;
  seek_toward_mcu(mcu_index);
  const int skipped_count = mcu_index - std::exchange(mcu_index_, mcu_index);
  return decode_mcus(layout_, data_, segment_end_bits_[segment_index_], state_, skipped_count);
}

// Does nothing unless the reader is at the end of a restart interval or of the scan.
void ScanReader::count_extraneous_bytes() {
  if (mcu_index_ != (segment_index_ + 1) * segment_mcu_count_ && mcu_index_ != layout_.mcu_count) return;
  extraneous_bytes_ +=
      std::count_if(data_ + (state_.bit_offset + 7) / 8, data_ + segment_end_bits_[segment_index_] / 8,
                    [](uint8_t byte) { return byte != 0; });
}

bool ScanReader::read_mcus(int mcu_index, int mcu_count, McuOutput output) {
  for (const int end_index = mcu_index + mcu_count; mcu_index < end_index; mcu_index = mcu_index_) {
    if (!advance_to_mcu(mcu_index)) return false;
    mcu_index_ = std::min(end_index, (segment_index_ + 1) * segment_mcu_count_);
    if (!decode_mcus(layout_, data_, segment_end_bits_[segment_index_], state_, mcu_index_ - mcu_index,
                     output))
      return false;
    if (output.blocks != nullptr) output.blocks += ptrdiff_t{mcu_index_ - mcu_index} * layout_.block_count;
    count_extraneous_bytes();
  }
  return true;
}

bool ScanReader::finish_scan(int mcus_per_row) {
  if (mcu_index_ <= layout_.mcu_count - mcus_per_row || mcu_index_ == layout_.mcu_count) return true;
  return read_mcus(layout_.mcu_count - 1, 1, {});
}

bool ScanReader::build_index(std::vector<uint8_t>& out) {
  const int64_t scan_bytes = segment_end_bits_.back() / 8 + 1;
  const auto spacing = static_cast<int32_t>(
      std::clamp<int64_t>(bytes_per_state * layout_.mcu_count / scan_bytes, 1, layout_.mcu_count));
  append_bytes(out, spacing);
  // Decoding up to each restart marker, instead of seeking to it, validates the entire scan.
  for (int mcu_index = 0; mcu_index < layout_.mcu_count; mcu_index += spacing) {
    if (!advance_to_mcu(mcu_index)) return false;
    append_bytes(out, state_);
    if (!read_mcus(mcu_index, std::min(spacing, layout_.mcu_count - mcu_index), {})) return false;
  }
  return true;
}

}  // namespace headrace::jpeg
