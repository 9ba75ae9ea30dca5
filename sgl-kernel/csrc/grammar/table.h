// A grammar as the automaton reads it: the normal form's nodes, and what is known of each.
//
// A table is written by grammar_guard/matcher/table.py, as int32 words in the machine's byte order:
// the count of words that follow, those words, and then a block of UTF-8 text. The words are the
// root's number and one row for each node. Nodes are numbered from 0, and a row names only earlier
// ones, but for kRef.
//
//   kText      offset, length           In the block of text.
//   kChars     n, (low, high) * n       Code points.
//   kTokens    all_text, n, id * n      The ids; with all_text, they toggle every text token.
//   kSequence  n, node * n
//   kChoice    n, node * n
//   kRepeat    node, low, high          `high` is -1 for no bound.
//   kBoth      n, node * n
//   kRef       node
//   kMembers   separator, low, high, n, (role, node) * n, m, (offset, length) * m
//   kUnique    value, rest              Only as an item of kMembers.
//   kCap       node, tokens             The node, which ends as soon as it can after these tokens.
//   kScan      is_json, low, high, source, (offset, length) * 2
//                                       A `Scanner`. The two texts are its chunks and its phrases.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/characters.h"
#include "text/scanner.h"

namespace grammar_guard {

using NodeId = int32_t;
constexpr NodeId kNoNode = -1;
constexpr int32_t kNoBound = -1;

// Lengths in bytes stop growing at kFar. A node that matches nothing has the length kNever.
constexpr int32_t kFar = 1 << 29, kNever = 1 << 30;
inline int32_t AddLengths(int64_t left, int64_t right) {
  return left >= kNever || right >= kNever ? kNever : std::min<int64_t>(left + right, kFar);
}
inline int32_t RepeatLength(int64_t length, int64_t count) {
  if (count <= 0) return 0;
  return length >= kNever ? kNever : std::min<int64_t>(length * count, kFar);
}

enum class Kind : uint8_t {
  kText,
  kChars,
  kTokens,
  kSequence,
  kChoice,
  kRepeat,
  kBoth,
  kRef,
  kMembers,
  kUnique,
  kCap,  // Once loaded, an empty node with the cap in `high`, in a sequence after the capped one.
  kScan,
};

// When an item of kMembers may come; `Role` in grammar_guard/constraints/ir.py defines them.
enum class Role : uint8_t { kOrdered, kSkippable, kRequired, kOptional, kRepeated, kTrailing };

struct Node {
  Kind kind;
  // A lexeme is a regular part that takes many tokens, such as a string, a number or whitespace.
  // It runs in an automaton of its own, which all grammars that hold an equal part share.
  bool is_lexeme = false;
  // Longer sequences and intersections are pairs, nested to the right. kMembers: `first` is the
  // separator.
  NodeId first = kNoNode, second = kNoNode;
  // Counts. For kText, where its bytes begin and end; for kBoth, `low` is a bound on its length.
  int32_t low = 0, high = 0;
  int32_t index = 0;          // Into `classes`, `token_sets`, `choices` or `scanners`.
  int32_t shortest = kNever;  // Of its matches. For kBoth it may be too low.
  // A node ranks above those that it can begin with. Nodes that can begin with each other are left
  // recursive: they share a rank, and are one of `Table::cycles`.
  int32_t rank = 0, cycle = -1;

  bool IsNullable() const { return shortest == 0; }
};

// An option of kChoice, or an item of kMembers.
struct Option {
  NodeId node;
  Role role = Role::kRepeated;
  int32_t slot = 0;  // Its place among the ordered and skippable items, or among the other singles.
  NodeId literal = kNoNode, after = kNoNode;  // The kText that it begins with, and the remainder.
  int32_t place = 0;  // As it was listed, for those that are then sorted by their literal.

  bool IsNeeded() const { return role == Role::kOrdered || role == Role::kRequired; }
  bool IsInOrder() const { return role == Role::kOrdered || role == Role::kSkippable; }
  bool Repeats() const { return role == Role::kRepeated || role == Role::kTrailing; }
};

// A node of the trie of the options' literals. It covers options [begin, end), of which those
// before `longer` have no byte past `depth`. One that covers a single option has no children.
struct Prefix {
  int32_t begin, longer, end, depth;
  int32_t child = 0, children = 0;
  uint8_t byte = 0;
};

struct Choice {
  std::vector<Option> options;  // The first `literals` begin with one, and are sorted by it.
  int32_t literals = 0;
  std::vector<Prefix> prefixes;  // The root comes first.
  int32_t max_min_length = 0;    // The greatest `shortest` among them.

  // For kMembers.
  std::vector<std::string> taken;    // Strings that no kUnique item may be.
  std::vector<int32_t> next_needed;  // By slot: the first kOrdered slot from there on.
  int32_t in_order = 0, unordered = 0;
  bool has_repeats = false;
};

struct TokenSet {
  bool all_text;
  std::vector<int32_t> ids;  // Sorted.
};

struct Table {
  // Throws std::invalid_argument for a malformed table. Any bytes are safe to give it.
  static Table Load(std::string_view data, bool find_lexemes = true,
                    std::optional<std::string_view> prompt = std::nullopt);

  // The table of a lexeme. Equal lexemes give equal bytes. If it is a repeat, its counts are left
  // out, so that strings of every `maxLength` share one automaton.
  std::string Extract(NodeId lexeme) const;

  // Brings `shortest` and `max_min_length` up to date.
  void MeasureLengths();

  std::string_view TextOf(NodeId id) const {
    return std::string_view(text).substr(nodes[id].low, nodes[id].high - nodes[id].low);
  }
  // Null unless it is the sequence of a capped node and its kCap.
  const Node* CapOf(const Node& node) const {
    const bool is_capped = node.kind == Kind::kSequence && nodes[node.second].kind == Kind::kCap;
    return is_capped ? &nodes[node.second] : nullptr;
  }
  const Choice& ChoiceOf(NodeId id) const { return choices[nodes[id].index]; }
  int64_t SizeInBytes() const;

  NodeId root = kNoNode;
  std::vector<Node> nodes;
  std::string text;
  std::vector<Characters> classes;
  std::vector<TokenSet> token_sets;
  std::vector<Choice> choices;
  std::vector<Scanner> scanners;
  std::vector<std::vector<NodeId>> cycles;
  int64_t index_bytes = 0;  // Of the scanners' sources and phrases.
  bool has_both = false, has_unique = false, has_caps = false;
  bool has_unique_items = false;  // Not only unique keys.
};

// The steps of Table::Load after parsing.
void MarkLexemes(Table& table, bool find_lexemes);
void SkipRefs(Table& table);
void IndexChoices(Table& table);
void RankNodes(Table& table);

}  // namespace grammar_guard
