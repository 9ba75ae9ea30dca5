// Fills the masks of a whole batch, as far as they are stored.
#pragma once

#include <cstdint>
#include <vector>

#include "arrays.h"
#include "memo.h"
#include "tree_walk.h"

namespace grammar_guard {

// Where one request of the batch stands.
struct Cursor {
  int64_t request, memo;
  Position position;
};

struct Filled {
  int64_t rows = 0;               // Written, from the top of the mask.
  std::vector<int64_t> missed;    // Requests that need a mask computed. They got no row.
  std::vector<int64_t> complete;  // Rows of whole sentences.
};

// `trees` holds `width` nodes for each request. Only a node that is reached gets a row of `mask`,
// and `targets` then has `request * width + node` at that row.
Filled FillBatch(MaskStore& store, const std::vector<Cursor>& cursors, const Tree& trees,
                 int64_t width, Matrix<uint32_t> mask, Vector<int32_t> targets);

}  // namespace grammar_guard
