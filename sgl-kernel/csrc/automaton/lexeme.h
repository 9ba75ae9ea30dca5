// A lexeme is a regular part of a grammar that many tokens fall inside: a string, a number, a run
// of whitespace, a whole regex. Equal lexemes share one automaton and its masks between grammars,
// so a schema that is new to the server is mostly made of parts that are not.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "automaton/automaton.h"

namespace grammar_guard {

struct StoredMasks;

struct Lexeme {
  Lexeme(std::string_view data, std::shared_ptr<Usage> usage);

  // Whether it has so many JSON strings that no set of them can run out.
  bool HasPlentyOfStrings();
  // The same, of the strings that go on from a state inside one.
  bool HasPlentyAfter(StateId state);
  // Whether that holds of every such state, as it does without a `maxLength`.
  bool IsOpenEnded();

  Meter meter;
  const Table table;
  Automaton automaton;
  std::shared_ptr<StoredMasks> masks;  // See masks/lexeme_masks.h.
  uint64_t last_used = 0;

 private:
  std::optional<bool> has_plenty_, is_open_ended_;
};

class Lexemes {
 public:
  explicit Lexemes(std::shared_ptr<Usage> usage) : usage_(std::move(usage)) {}

  // `data` is from `Table::Extract`.
  std::shared_ptr<Lexeme> Find(std::string data);

  std::unordered_map<std::string, std::shared_ptr<Lexeme>> known;

 private:
  std::shared_ptr<Usage> usage_;
};

}  // namespace grammar_guard
