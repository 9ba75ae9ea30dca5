// The length of a frame's shortest match. None of this interns a cell.
#include "automaton/automaton.h"
#include "automaton/lexeme.h"

namespace grammar_guard {

int32_t Automaton::FrameDistance(Cell cell) {
  const Node& node = table_.nodes[cell.node];
  switch (cell.frame) {
    case Frame::kRepeat:
      return RepeatLength(table_.nodes[node.first].shortest, cell.rounds.low);
    case Frame::kClimb:
      return ClimbDistance(cell.node, cell.climb.from);
    case Frame::kItem:
      return NearestOption(cell.node, cell.options.progress, 0,
                           table_.ChoiceOf(cell.node).options.size())
          .distance;
    case Frame::kNext:
      return DistanceAfter(cell.node, cell.options.progress, nullptr);
    case Frame::kText:
      return node.high - cell.text.offset;
    case Frame::kPartial:
      return cell.partial.missing;
    case Frame::kPrefix: {
      const Prefix& prefix = table_.ChoiceOf(cell.node).prefixes[cell.options.prefix];
      const int32_t whole =
          NearestOption(cell.node, cell.options.progress, prefix.longer, prefix.end).distance;
      return whole >= kFar ? whole : whole - prefix.depth;
    }
    case Frame::kLexeme:
      return LexemeOf(cell.node).automaton.ExactDistance(cell.lexeme.state);
    case Frame::kScan:
      return ScannerOf(cell).Distance(ScanOf(cell));
    case Frame::kBoth:
      return std::max(Distance(cell.both.left), Distance(cell.both.right));
    case Frame::kUnique: {
      const UniqueItem item = UniqueItemOf(cell);
      const Option& option = table_.ChoiceOf(cell.node).options[item.option];
      const int32_t value = LexemeOf(cell, item).automaton.ExactDistance(item.state);
      const int32_t rest = table_.nodes[table_.nodes[option.node].second].shortest;
      return AddLengths(AddLengths(value, rest),
                        DistanceAfter(cell.node, cell.options.progress, &option));
    }
    default:
      return node.shortest;
  }
}

// Bellman and Ford's algorithm, from the goal down to every node of its cycle.
int32_t Automaton::ClimbDistance(NodeId goal, NodeId from) {
  if (const int32_t known = Recall(Known::kClimb, goal, from); known >= 0) return known;
  const std::vector<NodeId>& cycle = table_.cycles[table_.nodes[goal].cycle];
  std::unordered_map<NodeId, int32_t> distances;
  for (const NodeId member : cycle) distances[member] = member == goal ? 0 : kNever;
  for (bool changed = true; std::exchange(changed, false);) {
    for (const NodeId parent : cycle) {
      const auto relax = [&](NodeId part, int32_t remainder) {
        usage_.Spend(1);
        const int32_t distance = AddLengths(remainder, distances[parent]);
        const auto found = distances.find(part);
        if (found == distances.end() || found->second <= distance) return;
        found->second = distance;
        changed = true;
      };
      const Node& node = table_.nodes[parent];
      if (node.kind == Kind::kSequence) {
        relax(node.first, table_.nodes[node.second].shortest);
        if (table_.nodes[node.first].IsNullable()) relax(node.second, 0);
      } else if (node.kind == Kind::kRepeat) {
        relax(node.first, RepeatLength(table_.nodes[node.first].shortest, node.low - 1));
      } else {
        for (const Option& option : table_.ChoiceOf(parent).options) relax(option.node, 0);
      }
    }
  }
  for (const auto [member, distance] : distances) Remember(Known::kClimb, goal, member, distance);
  return distances[from];
}

}  // namespace grammar_guard
