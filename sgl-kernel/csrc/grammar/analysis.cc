// What the automaton needs to know of each node: its shortest match, its literal, and its rank.
#include <algorithm>

#include "base/check.h"
#include "grammar/table.h"

namespace grammar_guard {
namespace {

constexpr int kFewestSortedOptions = 3;

int32_t ShortestMembers(const Table& table, const Node& node) {
  int32_t length = 0, count = 0, cheapest_repeat = kNever;
  std::vector<int32_t> spare;
  for (const Option& item : table.choices[node.index].options) {
    const int32_t own = std::max(table.nodes[item.node].shortest, 1);
    if (item.IsNeeded()) {
      length = AddLengths(length, own);
      ++count;
    } else if (item.Repeats()) {
      cheapest_repeat = std::min(cheapest_repeat, own);
    } else {
      spare.push_back(own);
    }
  }
  if (node.high != kNoBound && count > node.high) return kNever;
  if (count < node.low) std::sort(spare.begin(), spare.end());
  for (size_t i = 0; count < node.low && i < spare.size() && spare[i] < cheapest_repeat; ++i) {
    length = AddLengths(length, spare[i]);
    ++count;
  }
  length = AddLengths(length, RepeatLength(cheapest_repeat, node.low - count));
  const int32_t separator = table.nodes[node.first].shortest;
  return AddLengths(length, RepeatLength(separator, std::max(count, node.low) - 1));
}

int32_t Shortest(const Table& table, const Node& node) {
  const auto of = [&](NodeId id) { return table.nodes[id].shortest; };
  switch (node.kind) {
    case Kind::kText:
      return node.high - node.low;
    case Kind::kChars:
      return table.classes[node.index].shortest();
    case Kind::kTokens: {
      const TokenSet& set = table.token_sets[node.index];
      return set.all_text || !set.ids.empty() ? 1 : kNever;
    }
    case Kind::kSequence:
    case Kind::kUnique:
      return AddLengths(of(node.first), of(node.second));
    case Kind::kChoice: {
      int32_t shortest = kNever;
      for (const Option& option : table.choices[node.index].options) {
        shortest = std::min(shortest, of(option.node));
      }
      return shortest;
    }
    case Kind::kRepeat:
      return RepeatLength(of(node.first), node.low);
    case Kind::kBoth:
      return std::max({of(node.first), of(node.second), node.low});
    case Kind::kRef:
      return of(node.first);
    case Kind::kMembers:
      return ShortestMembers(table, node);
    case Kind::kCap:
      return 0;
    case Kind::kScan:
      return table.scanners[node.index].HasMatch() ? node.low : kNever;
  }
  return kNever;
}

void NumberSlots(Choice& choice) {
  for (Option& item : choice.options) {
    choice.has_repeats |= item.Repeats();
    if (item.Repeats()) continue;
    item.slot = item.IsInOrder() ? choice.in_order++ : choice.unordered++;
  }
  choice.next_needed.assign(choice.in_order + 2, choice.in_order);
  for (auto item = choice.options.rbegin(); item != choice.options.rend(); ++item) {
    if (!item->IsInOrder()) continue;
    choice.next_needed[item->slot] =
        item->IsNeeded() ? item->slot : choice.next_needed[item->slot + 1];
  }
}

void FindLiteral(const Table& table, Option& option) {
  const Node& node = table.nodes[option.node];
  const bool is_sequence = node.kind == Kind::kSequence && !node.is_lexeme;
  const NodeId head = is_sequence ? node.first : option.node;
  if (table.nodes[head].kind != Kind::kText || table.TextOf(head).empty()) return;
  option.literal = head;
  option.after = is_sequence ? node.second : kNoNode;
}

void BuildPrefixes(const Table& table, Choice& choice) {
  const auto text = [&](int32_t option) { return table.TextOf(choice.options[option].literal); };
  choice.prefixes.push_back({0, 0, choice.literals, 0});
  for (size_t index = 0; index < choice.prefixes.size(); ++index) {
    Prefix prefix = choice.prefixes[index];
    const size_t depth = prefix.depth;
    while (prefix.longer < prefix.end && text(prefix.longer).size() == depth) ++prefix.longer;
    prefix.child = choice.prefixes.size();
    const bool is_leaf = index > 0 && prefix.end - prefix.begin == 1;
    for (int32_t begin = prefix.longer, end; !is_leaf && begin < prefix.end; begin = end) {
      const char byte = text(begin)[depth];
      for (end = begin + 1; end < prefix.end && text(end)[depth] == byte;) ++end;
      choice.prefixes.push_back({begin, begin, end, prefix.depth + 1, 0, 0, uint8_t(byte)});
      ++prefix.children;
    }
    choice.prefixes[index] = prefix;
  }
}

// The `index`th node that `node` can begin with, or kNoNode past the last.
NodeId LeadingNode(const Table& table, const Node& node, size_t index) {
  if (node.shortest == kNever) return kNoNode;
  switch (node.kind) {
    case Kind::kSequence:
      if (index == 1 && table.nodes[node.first].IsNullable()) return node.second;
      [[fallthrough]];
    case Kind::kRepeat:
      return index == 0 ? node.first : kNoNode;
    case Kind::kChoice:
    case Kind::kMembers: {
      const Choice& choice = table.choices[node.index];
      index += choice.literals;
      return index < choice.options.size() ? choice.options[index].node : kNoNode;
    }
    default:
      return kNoNode;
  }
}

}  // namespace

void Table::MeasureLengths() {
  for (Node& node : nodes) node.shortest = kNever;
  const bool is_recursive = std::any_of(nodes.begin(), nodes.end(), [&](const Node& node) {
    return node.first >= &node - nodes.data();
  });
  // Children come first, so only a reference to a later node calls for another pass.
  for (bool changed = true; changed; changed &= is_recursive) {
    changed = false;
    for (Node& node : nodes) {
      const int32_t shortest = Shortest(*this, node);
      changed |= shortest != node.shortest;
      node.shortest = shortest;
    }
  }
  for (Choice& choice : choices) {
    for (const Option& option : choice.options) {
      choice.max_min_length =
          std::max(choice.max_min_length, std::min(nodes[option.node].shortest, kFar));
    }
  }
}

void SkipRefs(Table& table) {
  // A chain of references that has a match ends at another kind of node. All others match nothing.
  const NodeId nothing = table.nodes.size();
  table.nodes.push_back(Node{Kind::kChoice});
  table.nodes.back().index = table.choices.size();
  table.choices.emplace_back();
  const auto skip = [&](NodeId& id) {
    if (id != kNoNode && table.nodes[id].shortest == kNever) id = nothing;
    while (id != kNoNode && table.nodes[id].kind == Kind::kRef) id = table.nodes[id].first;
  };
  skip(table.root);
  for (Node& node : table.nodes) {
    skip(node.first);
    skip(node.second);
    if (node.kind == Kind::kRepeat && table.nodes[node.first].IsNullable()) node.low = 0;
    const Node* cap = table.CapOf(node);
    if (cap && cap->high == 0 && node.IsNullable()) node.first = node.second;  // It stays empty.
  }
  for (Choice& choice : table.choices) {
    for (Option& option : choice.options) skip(option.node);
  }
}

void IndexChoices(Table& table) {
  for (const Node& node : table.nodes) {
    if (node.kind != Kind::kChoice && node.kind != Kind::kMembers) continue;
    Choice& choice = table.choices[node.index];
    std::vector<Option>& options = choice.options;
    const auto is_dead = [&](const Option& option) {
      return node.shortest == kNever || table.nodes[option.node].shortest == kNever;
    };
    options.erase(std::remove_if(options.begin(), options.end(), is_dead), options.end());
    if (node.kind == Kind::kMembers) {
      NumberSlots(choice);
    } else if (options.size() < kFewestSortedOptions) {
      continue;
    }
    for (Option& option : options) {
      option.place = &option - options.data();
      FindLiteral(table, option);
    }
    const auto others = std::stable_partition(
        options.begin(), options.end(), [](const Option& each) { return each.literal != kNoNode; });
    std::stable_sort(options.begin(), others, [&](const Option& left, const Option& right) {
      return table.TextOf(left.literal) < table.TextOf(right.literal);
    });
    choice.literals = others - options.begin();
    if (choice.literals > 0) BuildPrefixes(table, choice);
  }
}

// Tarjan's algorithm, which finishes a strongly connected component after all that it reaches.
void RankNodes(Table& table) {
  struct Visit {
    NodeId id;
    size_t edge;
  };
  std::vector<int32_t> entered(table.nodes.size()), lowest(table.nodes.size());
  std::vector<Visit> path;
  std::vector<NodeId> open;
  int32_t clock = 0, rank = 0;
  const auto enter = [&](NodeId id) {
    entered[id] = lowest[id] = ++clock;
    path.push_back({id, 0});
    open.push_back(id);
  };
  for (size_t start = 0; start < table.nodes.size(); ++start) {
    if (!entered[start]) enter(start);
    while (!path.empty()) {
      const NodeId id = path.back().id;
      const NodeId next = LeadingNode(table, table.nodes[id], path.back().edge++);
      if (next != kNoNode) {
        if (!entered[next]) {
          enter(next);
        } else if (table.nodes[next].rank == 0) {
          lowest[id] = std::min(lowest[id], entered[next]);
        }
        continue;
      }
      const size_t edges = path.back().edge - 1;
      path.pop_back();
      if (!path.empty()) lowest[path.back().id] = std::min(lowest[path.back().id], lowest[id]);
      if (lowest[id] < entered[id]) continue;
      bool loops = open.back() != id;
      for (size_t i = 0; i < edges; ++i) loops |= LeadingNode(table, table.nodes[id], i) == id;
      if (loops) table.cycles.emplace_back();
      ++rank;
      for (NodeId member = kNoNode; member != id; open.pop_back()) {
        Node& node = table.nodes[member = open.back()];
        node.rank = rank;
        if (!loops) continue;
        Check(node.kind != Kind::kMembers, "members begin with themselves");
        node.cycle = table.cycles.size() - 1;
        table.cycles.back().push_back(member);
      }
    }
  }
}

}  // namespace grammar_guard
