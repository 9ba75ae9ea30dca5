// Replaces those of a draft head's tokens that are illegal, or that the grammar knows better.
#pragma once

#include "drafts/search.h"

namespace grammar_guard {

// One request's tree. Node 0 stands for the last committed token, and a node comes before its
// children and its next sibling. Any other link leads nowhere.
struct HeadTree {
  int64_t* tokens;
  const int64_t *first_child, *next_sibling;
  // Set for each node that could have been replaced, whether or not it was. That depends only on
  // the nodes above it, and never on its own token.
  int64_t* is_reviewed;
  int32_t width;
};

// Siblings stay distinct. Once the work allowed runs out, the rest stays as it is.
void CorrectDrafts(Guesser& guesser, const Speller& speller, const SearchStart& start,
                   HeadTree tree);

}  // namespace grammar_guard
