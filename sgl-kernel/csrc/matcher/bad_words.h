// Phrases that a request's answer may not hold, whatever its constraint and its tokenization.
#pragma once

#include <memory>
#include <vector>

#include "text/escape.h"
#include "text/phrases.h"
#include "vocabulary/tokens.h"

namespace grammar_guard {

class AutomatonAnswer;
class Store;
struct Mask;

// It never changes, so any thread may make one, and requests may share it.
class BadWords {
 public:
  // States of the phrases' automaton: for the text as it is, and with its escapes decoded.
  struct Progress {
    int32_t written = 0, decoded = 0;
    Escape escape;
  };

  // With `decodes`, JSON's escapes do not hide a phrase.
  BadWords(std::shared_ptr<Store> store, std::string_view phrases, bool decodes);

  const Store& store() const { return *store_; }
  // False if the token finishes a phrase. No phrase runs into a control token.
  bool Read(Progress& progress, int32_t token) const;
  // The mask without those tokens. It is borrowed. Given the automaton, a mask of few tokens also
  // loses those after which the grammar would force a phrase, as in an `enum`.
  const Mask& Filter(const Mask& mask, Progress progress, AutomatonAnswer* answer) const;

 private:
  bool ReadByte(Progress& progress, uint8_t byte) const;
  void FindEndings(int32_t node, Progress progress, Progress blank,
                   std::vector<int32_t>& out) const;
  void DropDeadEnds(std::vector<uint32_t>& bits, Progress progress, AutomatonAnswer& answer) const;

  const std::shared_ptr<Store> store_;
  const Phrases phrases_;
  const bool decodes_;
  std::vector<uint32_t> clean_;  // The tokens that hold no whole phrase.
};

}  // namespace grammar_guard
