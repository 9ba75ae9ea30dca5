// Builds a state's mask from its threads.
//
// For a thread inside a lexeme, the tokens that stay inside it do not depend on the grammar, and
// are stored with the lexeme. So are the *endings*: what is left of the tokens that run past its
// end, such as the `,` of `.",`. Only those few are walked in the grammar's own automaton.
#pragma once

#include <vector>

#include "automaton/lexeme.h"
#include "masks/mask.h"
#include "masks/walk.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

// For one state of a lexeme, and the bytes that may follow the lexeme.
struct LexemeMask {
  ByteSet exit_bytes;
  MaskPtr inside;  // Null if too many tokens run past the end for this to be of use.
  Trie endings;
  std::vector<Walk::Exit> large_endings;  // These stay in the vocabulary's own tries.
  int32_t growth;  // The most that a token inside adds to the distance from the end.
};

struct LexemeMasks {
  std::vector<std::vector<std::unique_ptr<LexemeMask>>> by_state;
};

class MaskBuilder {
 public:
  // Without `keeps`, nothing is stored with the lexemes.
  MaskBuilder(const Tokens& tokens, KnownMasks& known, bool keeps)
      : tokens_(tokens), known_(known), keeps_(keeps) {}

  // Adds the text tokens that the state's bytes allow. Returns a bound on the distance after one.
  int32_t Build(Automaton& automaton, StateId state, MaskRecipe& out);

  uint64_t clock = 0;  // For `Lexeme::last_used`.

 private:
  // False if the thread has to be walked instead.
  bool AddLexeme(Automaton& automaton, Lexeme& lexeme, StateId inner, StateId rest, Walk& walk,
                 MaskRecipe& out);
  const LexemeMask& MaskOf(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes);
  std::unique_ptr<LexemeMask> Compute(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes);
  // The tokens with which a unique string would repeat an earlier one, or could only do so.
  void FindRepeats(Automaton& automaton, Cell thread, const UniqueItem& item, int32_t node,
                   std::vector<int32_t>& repeats);

  const Tokens& tokens_;
  KnownMasks& known_;
  const bool keeps_;
};

}  // namespace grammar_guard
