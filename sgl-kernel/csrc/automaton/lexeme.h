// A lexeme is a regular part of a grammar that many tokens fall inside: a string, a number, a run
// of whitespace, a whole regex. Equal lexemes share one automaton and its masks between grammars,
// so a schema that is new to the server is mostly made of parts that are not.
//
// A long count, such as a `maxLength` of 100,000, would make a new state for each character. So the
// lexeme's states hold only a *window* of it that is longer than any token, and the frame that runs
// the lexeme holds the other rounds, which are *banked*. After each token the window is filled up
// from the bank, so the lexeme is back in a state that it has met, with its mask.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "automaton/automaton.h"
#include "grammar/banked_repeat.h"

namespace grammar_guard {

struct StoredMasks;

struct Lexeme {
  // `reach` is the length of the longest token.
  Lexeme(std::string_view data, int32_t reach, std::shared_ptr<Usage> usage);

  // Whether it has so many JSON strings that no set of them can run out.
  bool HasPlentyOfStrings();
  // The same, of the strings that go on from a state inside one.
  bool HasPlentyAfter(StateId state);
  // Whether that holds of every such state, as it does without a `maxLength`.
  bool IsOpenEnded();

  Meter meter;
  const Table table;
  Automaton automaton;
  const int32_t reach;
  const BankedRepeat banked;
  std::shared_ptr<StoredMasks> masks;  // See masks/lexeme_masks.h.
  uint64_t last_used = 0;
  int64_t kept_bytes = 0;  // Its size after the eviction that made it.

 private:
  std::optional<bool> has_plenty_, is_open_ended_;
};

class Lexemes {
 public:
  Lexemes(int32_t reach, std::shared_ptr<Usage> usage) : reach_(reach), usage_(std::move(usage)) {}

  // `data` is from `Table::Extract`.
  std::shared_ptr<Lexeme> Find(std::string data);

  std::unordered_map<std::string, std::shared_ptr<Lexeme>> known;

 private:
  const int32_t reach_;
  std::shared_ptr<Usage> usage_;
};

}  // namespace grammar_guard
