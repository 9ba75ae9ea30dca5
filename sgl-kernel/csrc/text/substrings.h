// The automaton of all the stretches of one text: its suffix automaton (Blumer and others, 1985).
// It has at most two states and three edges for each byte. State 0 is the empty stretch.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace grammar_guard {

class Substrings {
 public:
  // UTF-8 has neither byte. No stretch holds a wall. A seam is read like any other byte.
  static constexpr uint8_t kWall = 0xFF, kSeam = 0xFE;

  explicit Substrings(std::string_view text);

  // 0 if the text has no such stretch.
  int32_t Next(int32_t state, uint8_t byte) const {
    const size_t edge = BytesAfter(state).find(byte);
    return edge == std::string_view::npos ? 0 : targets_[first_edge_[state] + edge];
  }
  std::string_view BytesAfter(int32_t state) const {
    return {bytes_.data() + first_edge_[state],
            size_t(first_edge_[state + 1] - first_edge_[state])};
  }
  // The most characters that can still begin.
  int32_t CharactersAhead(int32_t state) const { return ahead_[state]; }

  int64_t SizeInBytes() const { return 8 * ahead_.size() + 5 * targets_.size(); }

 private:
  std::vector<int32_t> first_edge_, targets_, ahead_;
  std::string bytes_;
};

}  // namespace grammar_guard
