#include "trie.h"

#include <algorithm>

namespace grammar_guard {
namespace {

// More first bytes than this is open text, or recursion whose start is unknown.
constexpr size_t kMaxFirstBytes = 96;
// Enough for Llama 3's 1,110 numerals and its whitespace, and less than an engine would take.
constexpr int64_t kMaxWork = 1 << 13;

}  // namespace

Trie::Trie(const Tokens& tokens) : bytes_(1), words_(tokens.words()) {
  std::vector<int32_t> sorted;
  for (int32_t token = 0; token < tokens.size(); ++token) {
    if (tokens.IsText(token) && !tokens[token].empty()) sorted.push_back(token);
  }
  std::sort(sorted.begin(), sorted.end(), [&](auto a, auto b) { return tokens[a] < tokens[b]; });

  struct Span {
    size_t begin, end, depth;  // The sorted tokens that start with a node's bytes.
  };
  std::vector<Span> spans{{0, sorted.size(), 0}};
  for (size_t node = 0; node < spans.size(); ++node) {
    auto [at, end, depth] = spans[node];
    nodes_.push_back({static_cast<int32_t>(spans.size()), static_cast<int32_t>(tokens_.size())});
    while (at < end && tokens[sorted[at]].size() == depth) tokens_.push_back(sorted[at++]);
    while (at < end) {
      const size_t begin = at;
      bytes_.push_back(tokens[sorted[at]][depth]);
      while (at < end && tokens[sorted[at]][depth] == bytes_.back()) ++at;
      spans.push_back({begin, at, depth + 1});
    }
  }
  nodes_.push_back({static_cast<int32_t>(spans.size()), static_cast<int32_t>(tokens_.size())});
}

bool Trie::FillNarrow(Automaton& automaton, int32_t state, uint32_t* row) const {
  if (automaton.FirstBytes(state).count() > kMaxFirstBytes) return false;
  std::fill_n(row, words_, 0);
  std::vector<std::pair<int32_t, int32_t>> pending{{0, state}};
  ByteSet first;
  int32_t first_is_of = Automaton::kDead;
  int64_t work = 0;
  while (!pending.empty()) {
    const auto [node, here] = pending.back();
    pending.pop_back();
    if (here != first_is_of) first = automaton.FirstBytes(first_is_of = here);
    for (int32_t child = nodes_[node].first_child; child < nodes_[node + 1].first_child; ++child) {
      if (!first[static_cast<uint8_t>(bytes_[child])]) continue;
      const int32_t next = automaton.Step(here, {&bytes_[child], 1});
      work += 1 + automaton.work();
      if (next == Automaton::kGaveUp || work > kMaxWork) return false;
      if (next == Automaton::kDead) continue;
      const Node &own = nodes_[child], &after = nodes_[child + 1];
      for (int32_t i = own.first_token; i < after.first_token; ++i) {
        row[tokens_[i] / 32] |= uint32_t{1} << (tokens_[i] % 32);
      }
      if (own.first_child < after.first_child) pending.emplace_back(child, next);
    }
  }
  return true;
}

}  // namespace grammar_guard
