#include "automaton/value_reader.h"

#include "automaton/lexeme.h"

namespace grammar_guard {
namespace {

constexpr size_t kDigitsOfADouble = 18;

// Whether more digits would leave the number's double as it is.
bool IsAtFullPrecision(std::string_view numeral) {
  const size_t first = numeral.find_first_of("123456789");
  return numeral.find('.') != numeral.npos && numeral.find_first_of("eE") == numeral.npos &&
         first != numeral.npos && numeral.size() - first > kDigitsOfADouble;
}

}  // namespace

bool ValueReader::Advance(int byte) {
  if ((state = lexeme->automaton.Step(state, byte)) == kDead) return false;
  const char letter = byte;
  if (phase == kStart && byte == '"') {
    phase = kString;
    rivals = values->After(used, "\"");
  } else if (phase != kString) {
    phase = kBare;
    pending += letter;
  } else if (rivals == 0) {
    return true;
  } else if (!pending.empty() || byte == '\\') {
    if (const auto decoded = DecodeEscape(pending += letter)) {
      rivals = values->After(rivals, *decoded);
      pending.clear();
    }
  } else if (byte == '"') {
    return !values->HasEmpty(std::exchange(rivals, 0));
  } else {
    rivals = values->After(rivals, {&letter, 1});
  }
  return true;
}

bool ValueReader::IsWholeAndNew() const {
  if (!lexeme->automaton.Open(state).is_accepting) return false;
  if (phase != kBare) return phase == kString;
  return used == 0 || !values->HasEmpty(values->After(used, CanonicalValue(pending)));
}

bool ValueReader::CanBeNew() const {
  const auto is_sure = [](const ValueReader& reader) {
    if (reader.phase != kString) return reader.IsWholeAndNew();
    return reader.rivals == 0 || reader.lexeme->HasPlentyAfter(reader.state);
  };
  if (is_sure(*this)) return true;
  const Usage::Doing doing(lexeme->automaton.usage(), Activity::kUniqueValues);
  // Every next byte is tried before any is followed, since a new value is nearly always that near.
  std::vector<ValueReader> open{*this};
  for (int tried = 0; !open.empty();) {
    const ValueReader from = std::move(open.back());
    open.pop_back();
    ByteSet bytes = from.NextBytes();
    if (from.phase == kBare && IsAtFullPrecision(from.pending)) bytes &= ~ByteSet::Range('0', '9');
    for (const int byte : bytes) {
      lexeme->automaton.usage().Spend(1);
      ValueReader next = from;
      if (!next.Advance(byte)) continue;
      if (is_sure(next) || ++tried == limits::kSearchStates) return true;
      open.push_back(std::move(next));
    }
  }
  return false;
}

ByteSet ValueReader::NextBytes() const { return lexeme->automaton.Open(state).first; }

ByteSet ValueReader::RivalBytes() const {
  if (rivals == 0) return {};
  if (!pending.empty()) return ~ByteSet();
  return values->FirstBytes(rivals) | ByteSet::Of('"') | ByteSet::Of('\\');
}

}  // namespace grammar_guard
