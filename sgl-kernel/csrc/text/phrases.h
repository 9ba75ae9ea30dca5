// Finds any of many phrases in a text, a byte at a time: Aho and Corasick's automaton. A state is
// the longest end of the text with which a phrase begins. State 0 is the empty one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace grammar_guard {

class Phrases {
 public:
  static constexpr char kSeparator = '\xFF';  // UTF-8 has no such byte.
  static constexpr int32_t kFound = -1;

  // Empty phrases are ignored.
  explicit Phrases(std::string_view separated);

  int32_t Next(int32_t state, uint8_t byte) const {
    const int32_t next = Follow(state, byte);
    return states_[next].phrase_bytes ? kFound : next;
  }

  // The longest stretches of a UTF-8 text that hold no phrase, with separators between. They
  // overlap inside each phrase, so it gives up once they have more than `most_bytes`.
  std::optional<std::string> CleanStretches(std::string_view text, size_t most_bytes) const;

  int64_t SizeInBytes() const { return sizeof(Phrases) + states_.size() * (sizeof(State) + 1); }

 private:
  struct State {
    int32_t child = 0, children = 0;  // They lie side by side.
    int32_t fallback = 0;             // Its longest proper end that is a state.
    int32_t phrase_bytes = 0;         // Of the shortest phrase with which it ends, if any.
  };

  int32_t Follow(int32_t state, uint8_t byte) const {
    for (; state != 0; state = states_[state].fallback) {
      const State& own = states_[state];
      for (int32_t child = own.child; child < own.child + own.children; ++child) {
        if (bytes_[child] == byte) return child;
      }
    }
    return from_start_[byte];
  }

  std::vector<State> states_{1};
  std::vector<uint8_t> bytes_{0};  // The last of each state.
  std::array<int32_t, 256> from_start_{};
};

}  // namespace grammar_guard
