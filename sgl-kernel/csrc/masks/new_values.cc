#include "masks/new_values.h"

#include <unordered_set>

namespace grammar_guard {
namespace {

// Goes through the texts that finish a state of a lexeme, the shortest first, until `is_last` holds
// of one. It gives up after too many in a row that `is_new` refuses.
template <typename IsNew, typename IsLast>
void ForEachEnding(Automaton& automaton, StateId start, IsNew is_new, IsLast is_last) {
  struct Level {
    StateId state;
    ByteSet untried;
  };
  int refused = 0;
  for (int32_t length = automaton.ExactDistance(start); length < kFar;) {
    int32_t next_length = kNever;
    std::string text;
    std::vector<Level> levels{{start, automaton.Open(start).first}};
    for (bool has_arrived = true; !levels.empty();) {
      automaton.usage().Spend(1);
      Level& level = levels.back();
      if (std::exchange(has_arrived, false) && text.size() == size_t(length)) {
        if (is_new(text)) {
          if (is_last(text)) return;
          refused = 0;
        } else if (++refused == limits::kSearchStates) {
          return;
        }
      }
      const int byte = PreferredByte(level.untried);
      if (byte == 256) {
        levels.pop_back();
        if (!text.empty()) text.pop_back();
        continue;
      }
      level.untried &= ~ByteSet::Of(byte);
      const StateId next = automaton.Step(level.state, byte);
      if (next == kDead) continue;
      if (const int32_t least = AddLengths(text.size() + 1, automaton.ExactDistance(next));
          least > length) {
        next_length = std::min(next_length, least);
        level.untried &= ~automaton.Alike(level.state, byte);
        continue;
      }
      text += char(byte);
      levels.push_back({next, automaton.Open(next).first});
      has_arrived = true;
    }
    length = next_length;
  }
}

bool EndsAsNew(ValueReader reader, std::string_view ending) {
  const auto advance = [&](uint8_t byte) { return reader.Advance(byte); };
  return std::all_of(ending.begin(), ending.end(), advance) && reader.IsWholeAndNew();
}

}  // namespace

int PreferredByte(const ByteSet& bytes) {
  // Whitespace and control characters come last.
  static const ByteSet kOrder[] = {ByteSet::Of('"'), ByteSet::Range('0', '~'),
                                   ByteSet::Range('!', '/')};
  for (const ByteSet& group : kOrder) {
    if (const int byte = (bytes & group).Next(0); byte < 256) return byte;
  }
  return bytes.Next(0);
}

std::optional<std::string> NewEnding(const ValueReader& reader) {
  std::optional<std::string> found;
  ForEachEnding(
      reader.lexeme->automaton, reader.state,
      [&](const std::string& text) { return EndsAsNew(reader, text); },
      [&](const std::string& text) { return found = text, true; });
  return found;
}

std::vector<std::string> FirstNewValues(const ValueReader& start, size_t count) {
  std::vector<std::string> values;
  std::unordered_set<std::string> seen;
  ForEachEnding(
      start.lexeme->automaton, start.state,
      [&](const std::string& text) {
        return EndsAsNew(start, text) && seen.insert(CanonicalValue(text)).second;
      },
      [&](const std::string& text) { return values.push_back(text), values.size() >= count; });
  return values;
}

}  // namespace grammar_guard
