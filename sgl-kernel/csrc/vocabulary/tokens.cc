#include "vocabulary/tokens.h"

#include <algorithm>

#include "base/check.h"
#include "base/limits.h"

namespace grammar_guard {
namespace {

bool HasInOrder(std::string_view text, std::string_view bytes) {
  for (const char byte : text) {
    if (!bytes.empty() && byte == bytes.front()) bytes.remove_prefix(1);
  }
  return bytes.empty();
}

}  // namespace

Tokens::Tokens(std::string bytes, const std::vector<int32_t>& lengths, std::vector<TokenKind> kinds)
    : bytes_(std::move(bytes)), starts_{0}, kinds_(std::move(kinds)) {
  Check(lengths.size() == kinds_.size() && kinds_.size() < 1 << 23, "bad count of tokens");
  for (const int32_t length : lengths) {
    Check(length >= 0 && starts_.back() + size_t(length) <= bytes_.size(), "bad token length");
    starts_.push_back(starts_.back() + length);
  }
  std::vector<Trie::Entry> entries;
  for (int32_t token = 0; token < size(); ++token) {
    if (kinds_[token] != TokenKind::kText) continue;
    const std::string_view own = BytesOf(token);
    if (own.empty() || own.size() > limits::kLongestToken) {
      kinds_[token] = TokenKind::kPadding;
      continue;
    }
    entries.push_back({own, token});
    longest_ = std::max<int32_t>(longest_, own.size());
    if (HasInOrder(own, "\":,\"\"")) spanning_[false].push_back(token);
    if (HasInOrder(own.substr(0, own.size() - 1), "\",\"")) spanning_[true].push_back(token);
    if (HasInOrder(own, "\",\"")) reopening_.push_back(token);
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](const Trie::Entry& a, const Trie::Entry& b) { return a.bytes < b.bytes; });
  std::vector<Trie::Entry> quoted;
  std::copy_if(entries.begin(), entries.end(), std::back_inserter(quoted),
               [](const Trie::Entry& entry) { return entry.bytes.find('"') != entry.bytes.npos; });
  with_quote_ = Trie(std::move(quoted));
  slices_ = Slices(entries, words());
  trie_ = Trie(std::move(entries));
}

}  // namespace grammar_guard
