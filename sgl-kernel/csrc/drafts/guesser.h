// Guesses the next few bytes of a reply, and the chance of each guess.
//
// There are three sources: the grammar's literals, weighed by their order and by how often replies
// chose them; JSON's punctuation, with the reply's own whitespace; and the request's history.
// A guess holds each marker as its code (markers.h).
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "drafts/habits.h"
#include "drafts/history.h"
#include "drafts/json_position.h"
#include "drafts/literals.h"
#include "drafts/speller.h"
#include "matcher/grammar.h"

namespace grammar_guard {

// Where a reply stands, or would stand after some guesses.
struct Cursor {
  StateId state = kDead;
  JsonPosition json;
  NodeId landmark = kNoNode;   // The last literal that was more than punctuation, such as a key.
  bool has_whole_gap = false;  // Its whitespace was guessed, so no more is.
  bool follows_marker = true;  // Only whitespace has come since a marker, or since the start.
};

struct Guess {
  std::string text;
  float chance;
};

class Guesser {
 public:
  // Without a grammar any text is legal, and no habit is read or kept. `key` names its habits.
  Guesser(Grammar* grammar, uint64_t key, const History& history, Habits& habits,
          const Speller& speller);

  // Moves past a token that the model wrote, and counts the choices in it.
  void Learn(Cursor& cursor, int64_t token);
  // Moves past any token. The state is then kDead if it was illegal.
  void Pass(Cursor& cursor, int64_t token);
  // It needs a grammar.
  bool MayCome(const Cursor& cursor, int64_t token);
  // Whether the answer is complete, and nothing but whitespace may follow.
  bool IsAtEnd(const Cursor& cursor);
  // Moves past a guess, and past the bytes that the grammar then forces, which it appends to it.
  // False if the guess is illegal.
  bool Take(Cursor& cursor, std::string& guess);
  // `before` is the end of the text so far. The chances add up to 1 at most; the rest is unknown.
  void GuessAt(const Cursor& cursor, std::string_view before, std::vector<Guess>& out);

 private:
  void Step(Cursor& cursor, uint8_t byte);
  bool Allows(const Cursor& cursor, std::string_view text);
  uint64_t CountKey(const Cursor& cursor, NodeId literal) const;

  void EncodeMarkers(std::string& text) const;
  float GuessMarkers(const Cursor& cursor, std::string_view before, std::vector<Guess>& out);
  float GuessWhitespace(const Cursor& cursor, const ByteSet& allowed, std::vector<Guess>& out);
  float WeighCandidates(const Cursor& cursor, ByteSet allowed, Candidates& candidates);
  float PunctuationWeight(const Cursor& cursor, char byte);
  void WeighNumbers(const Cursor& cursor, std::string_view before, float unknown,
                    std::vector<Guess>& out);
  float WeighHistory(const Cursor& cursor, std::string_view before, std::vector<Guess>& out);

  Grammar* const grammar_;
  Automaton* const automaton_;
  const uint64_t key_;
  const History& history_;
  Habits& habits_;
  const Speller& speller_;
  const Tokens& tokens_;
};

}  // namespace grammar_guard
