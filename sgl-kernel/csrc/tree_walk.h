// Fills the masks of one draft tree from a memo, pausing wherever the caller has to compute one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "arrays.h"
#include "memo.h"

namespace grammar_guard {

// Node 0 is the current position, and its token is ignored. The links are not trusted.
struct Tree {
  std::vector<int64_t> tokens, first_child, next_sibling;
};

class TreeWalk {
 public:
  enum Outcome : char { kUnreached, kReached, kComplete };
  // Node i's mask goes to rows[i], or to the next row that is free.
  enum Layout { kByNode, kPacked };

  // The `ends` are set on the rows of whole sentences.
  TreeWalk(GrammarMemo& memo, Position root, Tree tree, Matrix<uint32_t> rows,
           std::vector<int32_t> ends, Layout layout = kByNode);

  // Goes on, depth first, until a node has no stored mask. Returns that node, then the tokens
  // that lead to it, less those that left the position as it was. Empty once the walk is over.
  std::vector<int32_t> Run();
  // The caller has filled the row of the node at which the walk paused.
  void Supply(bool complete);

  const std::string& outcomes() const { return outcomes_; }
  // The nodes reached so far.
  const std::vector<int32_t>& order() const { return order_; }

 private:
  struct Visit {
    Position position = kUnknown;
    int32_t parent = 0;
    bool linked = false;
  };

  uint32_t* RowOf(int32_t node) const { return rows_[layout_ == kPacked ? order_.size() : node]; }
  void Descend(bool complete);
  bool InVocabulary(int64_t token) const;

  GrammarMemo& memo_;
  Tree tree_;
  Matrix<uint32_t> rows_;
  std::vector<int32_t> ends_;
  Layout layout_;
  std::vector<Visit> visits_;
  std::vector<int32_t> pending_, order_;
  std::string outcomes_;
};

}  // namespace grammar_guard
