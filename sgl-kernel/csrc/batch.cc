#include "batch.h"

namespace grammar_guard {
namespace {

Tree TreeOf(const Tree& trees, int64_t request, int64_t width) {
  if (width == 1) return {{0}, {-1}, {-1}};
  const auto part = [&](const std::vector<int64_t>& all) {
    Require(request < static_cast<int64_t>(all.size()) / width, "a request has no tree");
    return std::vector(all.begin() + request * width, all.begin() + (request + 1) * width);
  };
  return {part(trees.tokens), part(trees.first_child), part(trees.next_sibling)};
}

}  // namespace

Filled FillBatch(MaskStore& store, const std::vector<Cursor>& cursors, const Tree& trees,
                 int64_t width, Matrix<uint32_t> mask, Vector<int32_t> targets) {
  Require(width > 0 && targets.size >= mask.height, "each row of the mask needs a target");
  Filled filled;
  for (const auto [request, number, position] : cursors) {
    Require(request >= 0 && request < INT32_MAX / width, "a request's number is out of range");
    GrammarMemo* memo = store.Numbered(number);
    if (memo == nullptr) {
      filled.missed.push_back(request);
      continue;
    }
    const int64_t hits = store.hits, misses = store.misses;
    TreeWalk walk(*memo, position, TreeOf(trees, request, width), mask.From(filled.rows), {},
                  TreeWalk::kPacked);
    if (!walk.Run().empty()) {
      store.hits = hits, store.misses = misses;  // The caller's own walk will count them.
      filled.missed.push_back(request);
      continue;
    }
    for (const int32_t node : walk.order()) {
      if (walk.outcomes()[node] == TreeWalk::kComplete) filled.complete.push_back(filled.rows);
      targets[filled.rows++] = request * width + node;
    }
  }
  return filled;
}

}  // namespace grammar_guard
