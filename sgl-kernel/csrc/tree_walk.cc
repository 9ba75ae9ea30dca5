#include "tree_walk.h"

#include <algorithm>

namespace grammar_guard {

TreeWalk::TreeWalk(GrammarMemo& memo, Position root, Tree tree, Matrix<uint32_t> rows,
                   std::vector<int32_t> ends, Layout layout)
    : memo_(memo), tree_(std::move(tree)), rows_(rows), ends_(std::move(ends)), layout_(layout) {
  const size_t size = tree_.tokens.size();
  Require(tree_.first_child.size() == size && tree_.next_sibling.size() == size,
          "a tree's tokens and links must have one length");
  Require(static_cast<int64_t>(size) <= rows.height, "the tree does not fit the mask");
  visits_.resize(size);
  outcomes_.resize(size, kUnreached);
  order_.reserve(size);
  pending_.reserve(size);
  if (size == 0) return;
  visits_[0] = {root, 0, true};
  pending_.push_back(0);
}

std::vector<int32_t> TreeWalk::Run() {
  while (!pending_.empty()) {
    const int32_t node = pending_.back();
    const int complete = memo_.Fill(visits_[node].position, RowOf(node));
    if (complete != kMiss) {
      Descend(complete);
      continue;
    }
    std::vector<int32_t> route;
    for (int32_t at = node; at != 0; at = visits_[at].parent) {
      const Position position = visits_[at].position;
      if (position == kUnknown || position != visits_[visits_[at].parent].position) {
        route.push_back(tree_.tokens[at]);
      }
    }
    route.push_back(node);
    std::reverse(route.begin(), route.end());
    return route;
  }
  return {};
}

void TreeWalk::Supply(bool complete) {
  Require(!pending_.empty(), "the walk is over");
  memo_.Remember(visits_[pending_.back()].position, RowOf(pending_.back()), complete);
  Descend(complete);
}

// The row of the last pending node has been filled: queues the children that it allows.
void TreeWalk::Descend(bool complete) {
  const int32_t node = pending_.back();
  pending_.pop_back();
  outcomes_[node] = complete ? kComplete : kReached;
  uint32_t* row = RowOf(node);
  order_.push_back(node);
  // The first child is walked last. It is the likeliest to be kept, and the engine stays there.
  for (uint64_t child = tree_.first_child[node]; child < visits_.size() && !visits_[child].linked;
       child = tree_.next_sibling[child]) {
    visits_[child].linked = true;
    const int64_t token = tree_.tokens[child];
    if (!InVocabulary(token) || (row[token / 32] >> (token % 32) & 1) == 0) continue;
    visits_[child] = {memo_.Advance(visits_[node].position, token), node, true};
    pending_.push_back(child);
  }
  // Only now, since an end leads to no child.
  for (int32_t end : ends_) {
    if (complete && InVocabulary(end)) row[end / 32] |= uint32_t{1} << (end % 32);
  }
}

bool TreeWalk::InVocabulary(int64_t token) const {
  return token >= 0 && token < memo_.store().tokens.size();
}

}  // namespace grammar_guard
