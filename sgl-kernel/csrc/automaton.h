// A deterministic automaton for a grammar, built as texts need it.
//
// A stack is a list of what remains to be matched, and a state is a set of stacks. Both are
// hash-consed, so two texts that reach one state number can be continued in exactly the same ways.
// The converse is not promised, and nothing relies on it.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar.h"
#include "tokens.h"
#include "triple_map.h"

namespace grammar_guard {

class Automaton {
 public:
  // The empty set of stacks: the text is no prefix of a sentence.
  static constexpr int32_t kDead = 0;
  // Left recursion or ambiguity made the step too costly.
  static constexpr int32_t kGaveUp = -1;

  // `count` is the progress through the node: bytes of a kText, rounds of a kRepeat, and for a
  // kBoth the number of its product. It is 0 before the node has begun.
  struct Frame {
    int32_t node, count, below;
  };

  Automaton(const Grammar& grammar, Tokens& tokens);

  int32_t start() const { return start_; }
  bool Has(int32_t state) const { return state > kDead && size_t(state) < states_.size(); }

  // Does a bounded amount of work, whatever the grammar.
  int32_t Step(int32_t state, std::string_view text);

  // A state with the same mask, shared by those that differ only in counters so far from their
  // bounds that no token can reach one.
  int32_t MaskKey(int32_t state);

  // The top frame of each of the state's stacks. None at all if one of them is empty.
  std::vector<Frame> Tops(int32_t state) const;
  // The state that has just this stack.
  int32_t StateOf(int32_t stack);
  // The bytes that a stack may start with, and whether it may be empty. Where that is not known
  // exactly, all bytes.
  std::pair<ByteSet, bool> Beginning(int32_t stack) const;
  // The same for a state. IsComplete is exact unless FirstBytes has all bytes.
  ByteSet FirstBytes(int32_t state) const;
  bool IsComplete(int32_t state) const { return states_[state].nullable; }

  int64_t work() const { return work_; }  // That of the last step.
  int64_t bytes() const;

 private:
  struct Stack {
    Frame top;
    int32_t twin;   // The same stack, with each far counter at its lowest equivalent.
    int32_t visit;  // The last expansion that saw it.
    bool nullable;  // Exact only where there is no kRef, as inside a kBoth.
  };
  struct State {
    int32_t stack, others;  // A list, in order of stack number.
    int32_t mask_key;       // kDead until it is asked for.
    bool nullable;
  };
  struct Product {
    int32_t left, right;
  };

  int32_t Transition(int32_t state, uint8_t byte);
  int32_t Expand(int32_t state, uint8_t byte);
  int32_t Push(Frame frame);
  int32_t Open(int32_t stack);
  int32_t Gather(size_t first_found);
  int32_t StartOf(int32_t node);
  Product ProductOf(Frame frame);
  int32_t Number(Product product);
  int32_t LowestEquivalent(Frame frame);
  bool Nullable(Frame frame) const;

  const Grammar& grammar_;
  Tokens& tokens_;
  std::vector<Stack> stacks_;
  std::vector<State> states_;
  std::vector<Product> products_;
  TripleMap stack_numbers_, state_numbers_, product_numbers_, transitions_;
  // Scratch. A kBoth's sides are expanded on top of what the outer expansion has there.
  std::vector<Frame> agenda_;
  std::vector<int32_t> found_;
  int32_t visits_ = 0;
  int64_t work_ = 0;
  int32_t start_;
};

}  // namespace grammar_guard
