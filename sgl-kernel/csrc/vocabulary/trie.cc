#include "vocabulary/trie.h"

#include <algorithm>

namespace grammar_guard {

Trie::Trie(std::vector<Entry> entries) : nodes_(1), bytes_(1) {
  const auto by_bytes = [](const Entry& a, const Entry& b) { return a.bytes < b.bytes; };
  if (!std::is_sorted(entries.begin(), entries.end(), by_bytes)) {
    std::stable_sort(entries.begin(), entries.end(), by_bytes);
  }
  Build(0, entries.data(), entries.data() + entries.size(), 0);
}

void Trie::Build(int32_t node, const Entry* begin, const Entry* end, size_t depth) {
  const Entry* longer = std::find_if(begin, end, [&](auto& e) { return e.bytes.size() > depth; });
  Node own{static_cast<int32_t>(nodes_.size()), static_cast<int32_t>(shared_.size()), 0, 0};
  own.token_count = longer - begin;
  if (own.token_count == 1) {
    own.tokens = begin->token;
  } else {
    for (const Entry* entry = begin; entry != longer; ++entry) shared_.push_back(entry->token);
  }
  const auto group_end = [&](const Entry* first) {
    return std::find_if(first, end, [&](auto& e) { return e.bytes[depth] != first->bytes[depth]; });
  };
  for (const Entry* first = longer; first != end; first = group_end(first)) {
    nodes_.emplace_back();
    bytes_.push_back(first->bytes[depth]);
    ++own.children;
  }
  nodes_[node] = own;
  for (int32_t child = own.child; longer != end; ++child) {
    const Entry* last = group_end(longer);
    Build(child, longer, last, depth + 1);
    longer = last;
  }
}

bool Trie::AppendTokensUnder(int32_t node, std::vector<int32_t>& out, size_t most) const {
  AppendTokensAt(node, out);
  const Node& own = nodes_[node];
  for (int32_t i = 0; i < own.children && out.size() <= most; ++i) {
    AppendTokensUnder(own.child + i, out, most);
  }
  return out.size() <= most;
}

}  // namespace grammar_guard
