#include "tokens.h"

#include <algorithm>

#include "require.h"

namespace grammar_guard {
namespace {

constexpr size_t kMaxAlphabets = 1024;
constexpr int64_t kTokensPerUnitOfWork = 16;

}  // namespace

Tokens::Tokens(std::string bytes, const std::vector<int32_t>& lengths, std::vector<uint8_t> is_text)
    : bytes_(std::move(bytes)), starts_{0}, is_text_(std::move(is_text)) {
  Require(lengths.size() == is_text_.size() && bytes_.size() <= INT32_MAX, "bad vocabulary size");
  for (int32_t token = 0; token < size(); ++token) {
    const uint32_t start = starts_.back();
    Require(static_cast<uint32_t>(lengths[token]) <= bytes_.size() - start, "bad token length");
    starts_.push_back(start + lengths[token]);
    if (lengths[token] > 0) longest_first_[static_cast<uint8_t>(bytes_[start])].push_back(token);
  }
  for (auto& tokens : longest_first_) {
    std::stable_sort(tokens.begin(), tokens.end(),
                     [&](int32_t a, int32_t b) { return lengths[a] > lengths[b]; });
  }
}

int32_t Tokens::Reach(const ByteSet& alphabet, int64_t& work) {
  if (auto known = reaches_.find(alphabet); known != reaches_.end()) return known->second;
  size_t reach = 0;
  int64_t read = 0;
  for (int first = 0; first < 256; ++first) {
    if (!alphabet[first]) continue;
    for (int32_t token : longest_first_[first]) {
      const std::string_view text = (*this)[token];
      if (text.size() <= reach) break;
      size_t run = 1;
      while (run < text.size() && alphabet[static_cast<uint8_t>(text[run])]) ++run;
      reach = std::max(reach, run);
      ++read;
    }
  }
  work += read / kTokensPerUnitOfWork;
  if (reaches_.size() == kMaxAlphabets) reaches_.clear();
  return reaches_[alphabet] = reach;
}

}  // namespace grammar_guard
