// A context-free grammar over bytes, read from a flat table of 32-bit integers.
//
// The table holds the root's number, then the nodes, which are numbered from 0. A node names only
// earlier ones, except for kRef, which is how a grammar recurses.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <vector>

namespace grammar_guard {

using ByteSet = std::bitset<256>;

enum class Kind : int32_t {
  kRange,   // low, high: one byte.
  kText,    // length, bytes...
  kPair,    // first, second: one after the other.
  kAlt,     // count, options...
  kRepeat,  // item, low, high (kUnbounded for none).
  kBoth,    // left, right: the intersection. No kRef inside.
  kRef,     // target.
};

constexpr int32_t kUnbounded = -1;

int64_t ArgumentCount(Kind kind, int32_t first_argument);

struct Node {
  // The bytes that it may start with. A kRef counts as starting with any, so wherever a byte is
  // missing here, `nullable` is exact; it is also exact where there is no kRef inside.
  ByteSet first;
  // The bytes that it may hold.
  ByteSet alphabet;
  const int32_t* args;
  Kind kind;
  bool nullable = false;
  bool one_byte = false;  // It matches exactly the bytes of `first`.
  bool has_ref = false;
  int8_t both_depth = 0;
};

class Grammar {
 public:
  // Throws ValueError for a malformed table.
  explicit Grammar(std::vector<int32_t> table);
  Grammar(Grammar&&) = default;  // Not copied: the nodes point into the table.

  int32_t root() const { return table_[0]; }
  bool has_both() const { return has_both_; }
  const Node& operator[](int32_t node) const { return nodes_[node]; }
  // No node tells the bytes of one class apart.
  uint8_t ClassOf(uint8_t byte) const { return classes_[byte]; }
  int64_t bytes() const { return table_.size() * sizeof(int32_t) + nodes_.size() * sizeof(Node); }

 private:
  const Node& Include(Node& parent, int32_t child) const;
  void Describe(Node& node, ByteSet& class_starts) const;

  std::vector<int32_t> table_;
  std::vector<Node> nodes_;
  std::array<uint8_t, 256> classes_{};
  bool has_both_ = false;
};

}  // namespace grammar_guard
