// Finds the tokens that a state takes, by following a trie of them and the automaton together.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "masks/lexeme_masks.h"

namespace grammar_guard {

// The tokens of scanned text in which no phrase is under way, with what their walk found.
struct ScanMask {
  MaskPtr mask;
  int32_t longest_after;
  bool forgot;
};
using ScanMasks = std::unordered_map<StateId, ScanMask>;

class Walk {
 public:
  // The tokens are added to `out`. Without `stored`, it looks up no lexeme's results.
  Walk(Automaton& automaton, const Tokens& tokens, MaskRecipe& out, LexemeMasks* stored = nullptr)
      : automaton_(automaton), tokens_(tokens), out_(out), stored_(stored) {}

  // Among all the text tokens.
  void OverVocabulary(StateId state);
  // Among those below a node, whose own byte the state has read. False if it gave up on too many.
  bool Below(const Trie& trie, int32_t node, StateId state);

  // If set, a token counts only where this holds of the state after it.
  std::function<bool(StateId)> filter;
  // If set, it is told of the tokens that were looked up and so not shown to `filter`: they stay in
  // a lexeme that `rest` follows, and leave at most this many bytes of it.
  std::function<void(int32_t bytes, StateId rest)> on_stored;
  // If set, they are looked up and kept here. It needs `stored`, and no `filter`.
  ScanMasks* scan_masks = nullptr;
  // If any, `exits` gets the nodes with one of these bytes that follow a match of a byte or more.
  ByteSet exit_bytes;
  std::vector<Exit> exits;
  // No token leaves a greater `Automaton::Distance` than this.
  int32_t longest_after = 0;
  // Whether it went through a unique string without keeping its text.
  bool forgot = false;

 private:
  // A node, and the trie that it is in.
  struct Place {
    const Trie* trie;
    int32_t node;
    const Trie::Node* operator->() const { return &(*trie)[node]; }
    Place At(int32_t other) const { return {trie, other}; }
  };

  // The tokens at the place and below it.
  void Visit(Place place, StateId state);
  // The others take only those below it.
  void VisitBelow(Place place, StateId state);
  void VisitThread(Place place, StateId thread);
  void VisitChildren(Place place, StateId state, bool may_exit);
  // Literals are followed in the table, which spares a state for each of their bytes.
  template <typename After>
  void VisitText(Place place, std::string_view text, After after);
  void VisitPrefix(Place place, Cell cell);
  // Checks `uniqueItems` numbers without making a state for each token.
  struct BareValue {
    StateId thread;  // Where the walk entered the value.
    size_t length;   // Of its text there.
    StateId after;   // The state after it, but for its place among the used values.
  };
  void VisitBare(Place place, const BareValue& value, const ValueReader& reader);
  StateId Step(StateId state, int byte);

  // stored.cc
  void VisitWithStored(Place place, StateId state);
  size_t CountLexemes(const State& state);
  bool AddStored(Place place, Cell thread);
  bool AddStored(Place place, Lexeme& lexeme, StateId inner, StateId rest, int32_t extra_bytes = 0);
  // The tokens with which a unique string would repeat an earlier one, or could only do so.
  void FindRepeats(Place place, const ValueReader& reader, const ByteSet& after,
                   std::vector<int32_t>& repeats);

  // scans.cc
  void VisitScan(Place place, Cell cell);
  void FollowScan(Place place, Cell cell, const Scan& scan, bool may_exit);
  bool AddWithoutPhrases(Place place, Cell cell);
  bool FindPhrases(Place place, Cell cell, const Scan& scan, const Scan& blank, bool may_have_left,
                   std::vector<int32_t>& tokens);

  // wide.cc
  void OverSlices(StateId state);
  void OverSlice(const Slice& slice, StateId state);
  void Sweep(const Trie& trie, const std::vector<FlatNode>& nodes, int32_t begin, int32_t end,
             StateId state);
  // The n for which the state takes just the strings of the alphabet that have up to n characters.
  std::optional<int> Reach(StateId state, const Alphabet& alphabet);
  // These add the states after one character, and return whether every character leads on.
  bool StepAll(StateId state, const Alphabet& alphabet, SmallVector<StateId>& next);
  bool Spread(StateId state, const Alphabet& alphabet, SmallVector<StateId>& next);

  Automaton& automaton_;
  const Tokens& tokens_;
  MaskRecipe& out_;
  LexemeMasks* const stored_;
  std::vector<MaskPtr> made_;  // Parts of `out_` that nothing else holds yet.
  int64_t visits_ = 0, most_visits_ = limits::kNarrowWalk;
};

}  // namespace grammar_guard
