#include "grammar/banked_repeat.h"

namespace grammar_guard {
namespace {

template <typename Visit>
void ForEachPart(const Table& table, NodeId id, Visit visit) {
  const Node& node = table.nodes[id];
  if (node.first != kNoNode) visit(node.first);
  if (node.second != kNoNode) visit(node.second);
  if (node.kind != Kind::kChoice) return;
  for (const Option& option : table.ChoiceOf(id).options) visit(option.node);
}

// For each node, a bound on the states of its nondeterministic automaton over characters.
std::vector<int32_t> CountPlaces(const Table& table) {
  std::vector<int32_t> places(table.nodes.size(), 1);
  for (NodeId id = 0; id < NodeId(places.size()); ++id) {  // A lexeme's parts come before it.
    const Node& node = table.nodes[id];
    int32_t& own = places[id];
    if (node.kind == Kind::kText) {
      own += node.high - node.low;
    } else if (node.kind == Kind::kBoth) {
      own = RepeatLength(places[node.first], places[node.second]);
    } else if (node.kind == Kind::kRepeat) {
      own = RepeatLength(places[node.first], int64_t{std::max(node.low, node.high)} + 1);
    } else {
      ForEachPart(table, id, [&](NodeId part) { own = AddLengths(own, places[part]); });
    }
    own = std::min(AddLengths(own, 1), kFar);
  }
  return places;
}

}  // namespace

// One bank serves all the frames of a repeat only if they began together. So the repeat has to be
// used once, and to begin after a fixed text.
BankedRepeat FindBankedRepeat(const Table& table, int32_t reach) {
  const int32_t least_window = reach + 2;
  // `Table::Extract` leaves out the root's counts, so they may be any.
  if (table.nodes[table.root].kind == Kind::kRepeat) return {table.root, least_window, false};
  std::vector<int32_t> uses(table.nodes.size());
  for (NodeId id = 0; id < NodeId(uses.size()); ++id) {
    ForEachPart(table, id, [&](NodeId part) { ++uses[part]; });
  }
  const std::vector<int32_t> places = CountPlaces(table);

  struct Candidate {
    NodeId id;
    // Of what it is intersected with, or 0. An ending with more rounds than this meets one of those
    // places twice, and so has a shorter form.
    int32_t other_places;
  };
  BankedRepeat best;
  int32_t most_banked = 0;
  for (std::vector<Candidate> open{{table.root, 0}}; !open.empty();) {
    const Candidate candidate = open.back();
    open.pop_back();
    const auto [id, others] = candidate;
    const Node& node = table.nodes[id];
    if (uses[id] > 1) continue;
    if (node.kind == Kind::kRepeat) {
      const int32_t window = AddLengths(least_window, others);
      if (const int32_t banked = std::max(node.low, node.high) - window; banked > most_banked) {
        most_banked = banked;
        best = {id, window, others > 0};
      }
    } else if (node.kind == Kind::kBoth) {
      open.push_back({node.first, RepeatLength(places[node.second], std::max(others, 1))});
      open.push_back({node.second, RepeatLength(places[node.first], std::max(others, 1))});
    } else if (node.kind == Kind::kSequence) {
      open.push_back(
          {table.nodes[node.first].kind == Kind::kText ? node.second : node.first, others});
    } else if (node.kind == Kind::kChoice) {
      ForEachPart(table, id, [&](NodeId part) { open.push_back({part, candidate.other_places}); });
    }
  }
  return best;
}

}  // namespace grammar_guard
