// The fewest tokens that spell a text, found as the text goes by.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "grammar/table.h"
#include "vocabulary/trie.h"

namespace grammar_guard {

// One way to have spelt the text so far.
struct Spelling {
  int32_t node;    // Where in the trie its last token has come to. 0 if that token is over.
  int32_t tokens;  // Those begun.

  bool operator==(const Spelling& other) const {
    return node == other.node && tokens == other.tokens;
  }
};

// The best spelling for each node, sorted by node. With none, the text cannot be spelt.
class Spellings {
 public:
  Spellings() = default;
  explicit Spellings(Spelling first) : ways_{first} {}

  auto begin() const { return ways_.begin(); }
  auto end() const { return ways_.end(); }
  size_t size() const { return ways_.size(); }
  bool operator==(const Spellings& other) const { return ways_ == other.ways_; }

  // For a spelling whose last token is over, or kNever.
  int32_t Whole() const { return !ways_.empty() && ways_[0].node == 0 ? ways_[0].tokens : kNever; }

  void Add(Spelling way) {
    if (way.tokens >= kNever) return;
    const auto is_before = [](Spelling left, Spelling right) { return left.node < right.node; };
    const auto place = std::lower_bound(ways_.begin(), ways_.end(), way, is_before);
    if (place == ways_.end() || place->node != way.node) {
      ways_.insert(place, way);
    } else {
      place->tokens = std::min(place->tokens, way.tokens);
    }
  }
  template <typename Ways>
  void AddAll(const Ways& others, int32_t tokens_before) {
    for (const Spelling way : others) Add({way.node, AddLengths(way.tokens, tokens_before)});
  }

  // The count of the best spelling, or 0 if there is none.
  int32_t Least() const {
    int32_t least = ways_.empty() ? 0 : kNever;
    for (const Spelling way : ways_) least = std::min(least, way.tokens);
    return least;
  }
  Spellings Plus(int64_t tokens) const {
    Spellings moved = *this;
    for (Spelling& way : moved.ways_) way.tokens = std::min<int64_t>(way.tokens + tokens, kFar);
    return moved;
  }

  // What is sure for a text that has either these spellings or the others.
  Spellings OrWorse(const Spellings& others) const {
    Spellings sure;
    for (const Spelling own : ways_) {
      for (const Spelling other : others) {
        if (own.node == other.node) sure.Add({own.node, std::max(own.tokens, other.tokens)});
      }
    }
    return sure;
  }

  Spellings Then(const Trie& trie, std::string_view text) const {
    Spellings before = *this, after;
    for (const uint8_t byte : text) {
      for (const Spelling way : before) {
        const int32_t child = trie.Child(way.node, byte);
        if (child == 0) continue;
        const int32_t tokens = AddLengths(way.tokens, way.node == 0);
        if (trie[child].token_count > 0) after.Add({0, tokens});
        if (trie[child].children > 0) after.Add({child, tokens});
      }
      before.ways_.swap(after.ways_);
      after.ways_.clear();
    }
    return before;
  }

 private:
  std::vector<Spelling> ways_;
};

}  // namespace grammar_guard
