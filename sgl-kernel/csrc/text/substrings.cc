#include "text/substrings.h"

#include <algorithm>
#include <numeric>

namespace grammar_guard {
namespace {

// The automaton while it grows, with each state's edges in a linked list.
struct SuffixBuilder {
  static constexpr int32_t kNone = -1;

  struct State {
    int32_t length;   // Of its longest stretch.
    int32_t shorter;  // The state of the longest suffix that also occurs elsewhere.
    int32_t edge = kNone;
  };
  struct Edge {
    int32_t target, next;
    uint8_t byte;
  };

  Edge* Find(int32_t state, uint8_t byte) {
    for (int32_t edge = states[state].edge; edge != kNone; edge = edges[edge].next) {
      if (edges[edge].byte == byte) return &edges[edge];
    }
    return nullptr;
  }

  void Link(int32_t state, uint8_t byte, int32_t target) {
    edges.push_back({target, states[state].edge, byte});
    states[state].edge = edges.size() - 1;
  }

  void Append(uint8_t byte) {
    int32_t from = whole;
    whole = states.size();
    states.push_back({states[from].length + 1, 0});
    for (; from != kNone && !Find(from, byte); from = states[from].shorter) Link(from, byte, whole);
    if (from == kNone) return;
    const int32_t known = states[whole].shorter = Find(from, byte)->target;
    if (states[known].length == states[from].length + 1) return;
    // Only the shorter stretches of `known` occur here again, so they get a state of their own.
    const int32_t split = states.size();
    states.push_back({states[from].length + 1, states[known].shorter});
    for (int32_t edge = states[known].edge; edge != kNone; edge = edges[edge].next) {
      Link(split, edges[edge].byte, edges[edge].target);
    }
    for (; from != kNone && Find(from, byte)->target == known; from = states[from].shorter) {
      Find(from, byte)->target = split;
    }
    states[known].shorter = states[whole].shorter = split;
  }

  // Every edge leads to a later one.
  std::vector<int32_t> ByLength() const {
    std::vector<int32_t> before(states[whole].length + 2), order(states.size());
    for (const State& state : states) ++before[state.length + 1];
    std::partial_sum(before.begin(), before.end(), before.begin());
    for (size_t id = 0; id < states.size(); ++id) order[before[states[id].length]++] = id;
    return order;
  }

  std::vector<State> states{{0, kNone}};
  std::vector<Edge> edges;
  int32_t whole = 0;
};

}  // namespace

Substrings::Substrings(std::string_view text) {
  SuffixBuilder built;
  for (const uint8_t byte : text) built.Append(byte);
  for (const SuffixBuilder::State& state : built.states) {
    first_edge_.push_back(targets_.size());
    for (int32_t i = state.edge; i != SuffixBuilder::kNone; i = built.edges[i].next) {
      if (built.edges[i].byte == kWall) continue;
      bytes_.push_back(built.edges[i].byte);
      targets_.push_back(built.edges[i].target);
    }
  }
  first_edge_.push_back(targets_.size());
  ahead_.resize(built.states.size());
  const std::vector<int32_t> order = built.ByLength();
  for (auto state = order.rbegin(); state != order.rend(); ++state) {
    for (int32_t i = first_edge_[*state]; i < first_edge_[*state + 1]; ++i) {
      const bool begins_character = (bytes_[i] & 0xC0) != 0x80;
      ahead_[*state] = std::max(ahead_[*state], ahead_[targets_[i]] + begins_character);
    }
  }
}

}  // namespace grammar_guard
