#include "grammar.h"

#include <algorithm>

#include "require.h"

namespace grammar_guard {
namespace {

// Automaton recurses once for each level.
constexpr int kMaxBothDepth = 16;

ByteSet Range(int32_t low, int32_t high, ByteSet& class_starts) {
  Require(0 <= low && low <= high && high < 256, "the table has a bad byte range");
  class_starts.set(low).set((high + 1) % 256);
  return ~ByteSet() >> (255 - high + low) << low;
}

}  // namespace

int64_t ArgumentCount(Kind kind, int32_t first_argument) {
  switch (kind) {
    case Kind::kText:
    case Kind::kAlt:
      Require(first_argument >= 0, "the table has a negative count");
      return int64_t{first_argument} + 1;
    case Kind::kRepeat:
      return 3;
    case Kind::kRef:
      return 1;
    default:
      return 2;
  }
}

Grammar::Grammar(std::vector<int32_t> table) : table_(std::move(table)) {
  const int64_t size = table_.size();
  ByteSet class_starts;
  for (int64_t at = 1; at < size;) {
    Require(table_[at] >= 0 && table_[at] <= static_cast<int32_t>(Kind::kRef),
            "the table has an unknown kind of node");
    Require(at + 1 < size, "the table is cut short");
    Node node;
    node.kind = static_cast<Kind>(table_[at]);
    node.args = &table_[at + 1];
    at += 1 + ArgumentCount(node.kind, node.args[0]);
    Require(at <= size, "the table is cut short");
    Describe(node, class_starts);
    has_both_ |= node.kind == Kind::kBoth;
    nodes_.push_back(node);
  }
  nodes_.shrink_to_fit();
  Require(size > 0 && static_cast<uint32_t>(root()) < nodes_.size(), "the table has no root");
  for (const Node& node : nodes_) {
    Require(node.kind != Kind::kRef || static_cast<uint32_t>(node.args[0]) < nodes_.size(),
            "the table refers to a missing node");
  }
  for (int byte = 1; byte < 256; ++byte) classes_[byte] = classes_[byte - 1] + class_starts[byte];
}

const Node& Grammar::Include(Node& parent, int32_t child) const {
  Require(static_cast<uint32_t>(child) < nodes_.size(), "the table names a node before its turn");
  const Node& node = nodes_[child];
  parent.alphabet |= node.alphabet;
  parent.has_ref |= node.has_ref;
  parent.both_depth = std::max(parent.both_depth, node.both_depth);
  return node;
}

void Grammar::Describe(Node& node, ByteSet& class_starts) const {
  const int32_t* args = node.args;
  switch (node.kind) {
    case Kind::kRange:
      node.first = node.alphabet = Range(args[0], args[1], class_starts);
      node.one_byte = true;
      break;
    case Kind::kText:
      for (int32_t i = 1; i <= args[0]; ++i) node.alphabet |= Range(args[i], args[i], class_starts);
      if (args[0] > 0) node.first.set(args[1]);
      node.nullable = args[0] == 0;
      node.one_byte = args[0] == 1;
      break;
    case Kind::kPair: {
      const Node &first = Include(node, args[0]), &second = Include(node, args[1]);
      node.first = first.nullable ? first.first | second.first : first.first;
      node.nullable = first.nullable && second.nullable;
      break;
    }
    case Kind::kAlt:
      node.one_byte = true;
      for (int32_t i = 1; i <= args[0]; ++i) {
        const Node& option = Include(node, args[i]);
        node.first |= option.first;
        node.nullable |= option.nullable;
        node.one_byte &= option.one_byte;
      }
      break;
    case Kind::kRepeat: {
      Require(args[1] >= 0 && (args[2] == kUnbounded || args[2] >= args[1]),
              "the table has bad bounds on a repeat");
      const Node& item = Include(node, args[0]);
      node.first = item.first;
      node.nullable = args[1] == 0 || item.nullable;
      break;
    }
    case Kind::kBoth: {
      const Node &left = Include(node, args[0]), &right = Include(node, args[1]);
      Require(!node.has_ref, "the table has recursion inside an intersection");
      Require(++node.both_depth <= kMaxBothDepth, "the table nests intersections too deeply");
      node.first = left.first & right.first;
      node.nullable = left.nullable && right.nullable;
      break;
    }
    case Kind::kRef:
      node.first = node.alphabet.set();
      node.has_ref = true;
      break;
  }
}

}  // namespace grammar_guard
