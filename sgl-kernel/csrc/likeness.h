// Tells when states have one mask though they differ further on than any token can see, as most
// strings and runs of whitespace do, in one grammar or in several.
//
// Take a stack with a repeat on top. A token is allowed if it stays inside the repeat, or if it
// leaves with a suffix that the rest of the stack takes. So the mask is settled by the repeat's
// item, the rounds that it has left, and which of the vocabulary's suffixes the rest takes. A
// likeness spells those out in full: it is no hash, and equal ones prove equal masks.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "automaton.h"
#include "suffixes.h"

namespace grammar_guard {

class Likenesses {
 public:
  // `suffixes` has the narrowest alphabet first, and ends with that of all bytes.
  Likenesses(const Grammar& grammar, Automaton& automaton, Tokens& tokens,
             const std::vector<Suffixes>& suffixes)
      : grammar_(grammar), automaton_(automaton), tokens_(tokens), suffixes_(suffixes) {}

  // Empty where the state has none.
  std::string Of(int32_t state);

  int64_t bytes() const { return bytes_; }

 private:
  // These too are empty where there is none.
  std::string OfFrame(Automaton::Frame top);
  std::string Shape(int32_t node) const;
  std::string Exits(int32_t stack, const Suffixes& suffixes);
  template <typename Make>
  const std::string& Cached(int32_t kind, int32_t number, Make make);

  const Grammar& grammar_;
  Automaton& automaton_;
  Tokens& tokens_;
  const std::vector<Suffixes>& suffixes_;
  std::unordered_map<int64_t, std::string> parts_;
  int64_t bytes_ = 0, work_ = 0;
};

}  // namespace grammar_guard
