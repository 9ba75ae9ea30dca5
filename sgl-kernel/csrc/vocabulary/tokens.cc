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
    if (own.find_first_not_of("0123456789") == own.npos) {
      most_digits_ = std::max(most_digits_, own.size());
    }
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

  const auto row_of = [&](auto has) {
    std::vector<uint32_t> row(words());
    for (int32_t token = 0; token < size(); ++token) {
      row[token >> 5] |= uint32_t{has(token)} << (token & 31);
    }
    return row;
  };
  text_bits_ = row_of([&](int32_t token) { return kinds_[token] == TokenKind::kText; });
  for (int state = 0; state < kValidUtf8States; ++state) {
    valid_after_[state] =
        row_of([&](int32_t token) { return Utf8After(Utf8(state), token) != Utf8::kInvalid; });
  }
}

Utf8 Tokens::Utf8After(Utf8 state, int64_t token) const {
  if (KindOf(token) != TokenKind::kText) return state == Utf8::kWhole ? state : Utf8::kInvalid;
  for (const char byte : BytesOf(token)) {
    if ((state = AfterByte(state, byte)) == Utf8::kInvalid) break;
  }
  return state;
}

std::optional<std::vector<int32_t>> Tokens::Spell(std::string_view bytes) const {
  // From the end back: the longest token at each offset after which the rest can be spelt.
  std::vector<int32_t> longest(bytes.size(), -1);
  for (size_t start = bytes.size(); start-- > 0;) {
    int32_t node = 0;
    for (size_t end = start + 1; end <= bytes.size(); ++end) {
      if ((node = trie_.Child(node, static_cast<uint8_t>(bytes[end - 1]))) == 0) break;
      const int32_t token = trie_.LastTokenAt(node);
      if (token >= 0 && (end == bytes.size() || longest[end] >= 0)) longest[start] = token;
    }
  }
  std::vector<int32_t> tokens;
  for (size_t start = 0; start < bytes.size(); start += BytesOf(tokens.back()).size()) {
    if (tokens.emplace_back(longest[start]) < 0) return std::nullopt;
  }
  return tokens;
}

}  // namespace grammar_guard
