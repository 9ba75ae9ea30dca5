// Guesses the next few bytes of a reply, and the chance of each guess.
//
// There are three sources: the grammar's literals, weighed by their order and by how often replies
// chose them; JSON's punctuation, with the reply's own whitespace; and the request's history.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "automaton/automaton.h"
#include "drafts/habits.h"
#include "drafts/history.h"
#include "drafts/json_position.h"
#include "drafts/literals.h"

namespace grammar_guard {

// Where a reply stands, or would stand after some guesses.
struct Cursor {
  StateId state = kDead;
  JsonPosition json;
  NodeId landmark = kNoNode;   // The last literal that was more than punctuation, such as a key.
  bool has_whole_gap = false;  // Its whitespace was guessed, so no more is.
};

struct Guess {
  std::string text;
  float chance;
};

class Guesser {
 public:
  // Without an automaton any text is legal, and no habit is read or kept.
  Guesser(Automaton* automaton, uint64_t grammar, const History& history, Habits& habits)
      : automaton_(automaton), grammar_(grammar), history_(history), habits_(habits) {}

  // Moves past text that the model wrote, and counts the choices in it.
  void Learn(Cursor& cursor, std::string_view text);
  // Moves past a guess, and past the bytes that the grammar then forces, which it appends to it.
  // False if the guess is illegal.
  bool Take(Cursor& cursor, std::string& guess);
  // `before` is the end of the text so far. The chances add up to 1 at most; the rest is unknown.
  void GuessAt(const Cursor& cursor, std::string_view before, std::vector<Guess>& out);

 private:
  void Step(Cursor& cursor, uint8_t byte);
  bool Allows(const Cursor& cursor, std::string_view text);
  uint64_t CountKey(const Cursor& cursor, NodeId literal) const;

  float GuessWhitespace(const Cursor& cursor, const ByteSet& allowed, std::vector<Guess>& out);
  float WeighCandidates(const Cursor& cursor, ByteSet allowed, Candidates& candidates);
  float PunctuationWeight(const Cursor& cursor, char byte);
  float WeighHistory(const Cursor& cursor, std::string_view before, std::vector<Guess>& out);

  Automaton* const automaton_;
  const uint64_t grammar_;
  const History& history_;
  Habits& habits_;
};

}  // namespace grammar_guard
