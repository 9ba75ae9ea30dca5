#include "vocabulary/trie.h"

#include <algorithm>
#include <atomic>

namespace grammar_guard {
namespace {

void AppendFlat(const Trie& trie, int32_t parent, uint16_t depth, std::vector<FlatNode>& flat) {
  for (int32_t node = trie[parent].child; node < trie[parent].child + trie[parent].children;
       ++node) {
    std::vector<int32_t> tokens;
    trie.AppendTokensAt(node, tokens);
    const size_t first = flat.size();
    for (size_t i = 0; i == 0 || i < tokens.size(); ++i) {
      flat.push_back({node, tokens.empty() ? -1 : tokens[i], 0, depth, trie.ByteOf(node), i > 0});
    }
    AppendFlat(trie, node, depth + 1, flat);
    flat[first].end = flat.size();
  }
}

}  // namespace

std::vector<FlatNode> Flatten(const Trie& trie) {
  std::vector<FlatNode> flat;
  AppendFlat(trie, 0, 1, flat);
  return flat;
}

Trie::Trie(std::vector<Entry> entries) : nodes_(1), bytes_(1) {
  static std::atomic<uint64_t> made = 0;
  id_ = ++made;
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
