#include "mask.h"

#include <algorithm>
#include <cstring>

namespace grammar_guard {
namespace {

constexpr int64_t kLine = 16;  // In words.

// Zero only if every word is. It need not resist attack: a collision costs one comparison.
inline uint64_t Digest(const uint32_t* line) {
  uint64_t any = 0, sum = 0;
  for (int i = 0; i < kLine; i += 2) {
    uint64_t pair;
    std::memcpy(&pair, line + i, sizeof(pair));
    any |= pair;
    sum = sum * 3 + pair;
  }
  return sum != 0 ? sum : any;
}

}  // namespace

void Mask::Assign(const uint32_t* row, int64_t words) {
  const int64_t lines = words / kLine;
  uint32_t last[kLine] = {};  // The words after the whole lines.
  std::copy(row + lines * kLine, row + words, last);
  const auto line_at = [&](int64_t line) { return line < lines ? row + line * kLine : last; };

  lines_.resize(lines + 1);
  uint64_t hash = 0;
  int64_t kept = 0;
  for (int64_t line = 0; line <= lines; ++line) {
    const uint64_t digest = Digest(line_at(line));
    hash = (hash ^ hash >> 29) * 0x9E3779B97F4A7C15u + digest;
    lines_[kept] = line;
    kept += digest != 0;
  }
  hash_ = hash;
  whole_ = 4 * kept > 3 * lines;
  lines_.resize(whole_ ? 0 : kept);
  if (whole_) return words_.assign(row, row + words);
  words_.resize(kept * kLine);
  for (int64_t i = 0; i < kept; ++i) {
    std::memcpy(&words_[i * kLine], line_at(lines_[i]), sizeof(last));
  }
}

void Mask::WriteTo(uint32_t* row, int64_t words) const {
  if (whole_) {
    std::copy(words_.begin(), words_.end(), row);
    return;
  }
  std::fill_n(row, words, 0);
  for (size_t i = 0; i < lines_.size(); ++i) {
    const int64_t start = lines_[i] * kLine;
    if (start + kLine <= words) {
      std::memcpy(row + start, &words_[i * kLine], kLine * sizeof(uint32_t));
    } else {
      std::copy_n(&words_[i * kLine], words - start, row + start);
    }
  }
}

bool Mask::Allows(int64_t token) const {
  int64_t word = token / 32;
  if (!whole_) {
    const auto line = std::lower_bound(lines_.begin(), lines_.end(), word / kLine);
    if (line == lines_.end() || *line != word / kLine) return false;
    word = (line - lines_.begin()) * kLine + word % kLine;
  }
  return words_[word] >> (token % 32) & 1;
}

bool Mask::operator==(const Mask& other) const {
  return hash_ == other.hash_ && lines_ == other.lines_ && words_ == other.words_;
}

}  // namespace grammar_guard
