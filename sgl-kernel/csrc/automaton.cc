#include "automaton.h"

#include <algorithm>

namespace grammar_guard {
namespace {

// Frames and options looked at for one token: a millisecond or two.
constexpr int64_t kMaxWork = 1 << 15;
// Stacks in one state. An enum needs one for each value that the text so far may still become.
constexpr size_t kMaxStacks = 1024;

// Frames that Beginning looks through.
constexpr int kMaxLookDown = 64;

constexpr int32_t kEmptyStack = 0;

}  // namespace

Automaton::Automaton(const Grammar& grammar, Tokens& tokens)
    : grammar_(grammar),
      tokens_(tokens),
      stacks_{{{}, kEmptyStack, 0, true}},
      states_{{kEmptyStack, kDead, kDead, false}},
      products_(1) {
  start_ = StartOf(grammar.root());
}

int32_t Automaton::Step(int32_t state, std::string_view text) {
  work_ = 0;
  for (size_t i = 0; i < text.size() && state > kDead; ++i) state = Transition(state, text[i]);
  return state;
}

int32_t Automaton::MaskKey(int32_t state) {
  if (states_[state].mask_key == kDead) {
    for (int32_t rest = state; rest != kDead; rest = states_[rest].others) {
      found_.push_back(stacks_[states_[rest].stack].twin);
    }
    const int32_t key = Gather(0);
    states_[state].mask_key = key;
  }
  return states_[state].mask_key;
}

std::vector<Automaton::Frame> Automaton::Tops(int32_t state) const {
  std::vector<Frame> tops;
  for (; state != kDead; state = states_[state].others) {
    if (states_[state].stack == kEmptyStack) return {};
    tops.push_back(stacks_[states_[state].stack].top);
  }
  return tops;
}

int32_t Automaton::StateOf(int32_t stack) {
  found_.push_back(stack);
  return Gather(found_.size() - 1);
}

std::pair<ByteSet, bool> Automaton::Beginning(int32_t stack) const {
  ByteSet first;
  for (int depth = 0; stack != kEmptyStack; stack = stacks_[stack].top.below) {
    if (++depth > kMaxLookDown) return {first.set(), false};
    const Frame top = stacks_[stack].top;
    const Node& node = grammar_[top.node];
    if (node.kind == Kind::kText && top.count > 0) {
      return {first.set(node.args[1 + top.count]), false};
    }
    first |= node.first;
    if (!Nullable(top)) return {first, false};
  }
  return {first, true};
}

ByteSet Automaton::FirstBytes(int32_t state) const {
  ByteSet first;
  for (; state != kDead; state = states_[state].others) {
    first |= Beginning(states_[state].stack).first;
  }
  return first;
}

int64_t Automaton::bytes() const {
  const auto of = [](const auto& items) { return items.capacity() * sizeof(items[0]); };
  return of(stacks_) + of(states_) + of(products_) + of(agenda_) + of(found_) +
         stack_numbers_.bytes() + state_numbers_.bytes() + product_numbers_.bytes() +
         transitions_.bytes();
}

int32_t Automaton::Transition(int32_t state, uint8_t byte) {
  int32_t next = transitions_.Find(state, grammar_.ClassOf(byte), 0);
  if (next == TripleMap::kAbsent) {
    next = Expand(state, byte);
    transitions_.Insert(state, grammar_.ClassOf(byte), 0, next);
  }
  return next;
}

// Finds every way for the state's stacks to take the byte.
int32_t Automaton::Expand(int32_t state, uint8_t byte) {
  const size_t first_frame = agenda_.size(), first_found = found_.size();
  const int32_t visit = ++visits_;
  const auto resume = [&](int32_t stack) {
    if (stack == kEmptyStack || stacks_[stack].visit == visit) return;
    stacks_[stack].visit = visit;
    agenda_.push_back(stacks_[stack].top);
  };
  for (; state != kDead; state = states_[state].others) resume(states_[state].stack);

  while (agenda_.size() > first_frame && ++work_ <= kMaxWork) {
    const Frame frame = agenda_.back();
    agenda_.pop_back();
    const auto [number, count, below] = frame;
    const Node& node = grammar_[number];
    const int32_t* args = node.args;
    if (count == 0 && !node.first[byte]) {
      if (node.nullable) resume(below);
    } else if (node.one_byte) {
      found_.push_back(Open(below));
    } else if (node.kind == Kind::kText) {
      if (args[1 + count] != byte) continue;
      found_.push_back(count + 1 == args[0] ? Open(below) : Push({number, count + 1, below}));
    } else if (node.kind == Kind::kPair) {
      agenda_.push_back({args[0], 0, Push({args[1], 0, below})});
    } else if (node.kind == Kind::kAlt) {
      work_ += args[0];
      for (int32_t i = 1; i <= args[0] && work_ <= kMaxWork; ++i) {
        const Node& option = grammar_[args[i]];
        if (option.first[byte] || option.nullable) agenda_.push_back({args[i], 0, below});
      }
    } else if (node.kind == Kind::kRepeat) {
      const int32_t item = args[0], low = args[1], high = args[2];
      const bool starts = count != high && grammar_[item].first[byte];
      if (count >= low || (!starts && grammar_[item].nullable)) resume(below);
      if (!starts) continue;
      // With no upper bound, rounds past the lower one need no counting.
      const int32_t rounds = high == kUnbounded && count == low ? count : count + 1;
      agenda_.push_back({item, 0, rounds == high ? below : Push({number, rounds, below})});
    } else if (node.kind == Kind::kBoth) {
      if (Nullable(frame)) resume(below);
      const Product sides = ProductOf(frame);
      const Product next{Transition(sides.left, byte), Transition(sides.right, byte)};
      if (next.left == kGaveUp || next.right == kGaveUp) {
        work_ = kMaxWork + 1;
      } else if (next.left != kDead && next.right != kDead) {
        found_.push_back(Push({number, Number(next), below}));
      }
    } else {
      agenda_.push_back({args[0], 0, below});
    }
  }
  if (work_ <= kMaxWork && found_.size() - first_found <= kMaxStacks) return Gather(first_found);
  agenda_.resize(first_frame);
  found_.resize(first_found);
  return kGaveUp;
}

int32_t Automaton::Push(Frame frame) {
  int32_t stack = stack_numbers_.Find(frame.node, frame.count, frame.below);
  if (stack != TripleMap::kAbsent) return stack;
  stack = stacks_.size();
  stack_numbers_.Insert(frame.node, frame.count, frame.below, stack);
  stacks_.push_back({frame, stack, 0, Nullable(frame) && stacks_[frame.below].nullable});
  // A twin is its own twin, so this recurses once at most.
  const int32_t twin = Push({frame.node, LowestEquivalent(frame), stacks_[frame.below].twin});
  stacks_[stack].twin = twin;
  return stack;
}

// Unpacks sequences at the top. A string just opened then has the state of a string under way.
int32_t Automaton::Open(int32_t stack) {
  if (stack == kEmptyStack || stacks_[stack].top.count != 0) return stack;
  Frame top = stacks_[stack].top;
  // Stopping early is harmless: the stack means the same at every round.
  while (++work_ <= kMaxWork) {
    const Node& node = grammar_[top.node];
    if (node.kind != Kind::kPair && node.kind != Kind::kRef) break;
    if (node.kind == Kind::kPair) top.below = Push({node.args[1], 0, top.below});
    top.node = node.args[0];
  }
  return Push(top);
}

// Takes the stacks off the end of `found_`, and returns their state.
int32_t Automaton::Gather(size_t first_found) {
  const auto first = found_.begin() + first_found;
  std::sort(first, found_.end());
  int32_t state = kDead;
  std::for_each(first, std::unique(first, found_.end()), [&](int32_t stack) {
    const int32_t others = state;
    state = state_numbers_.Find(stack, others, 0);
    if (state != TripleMap::kAbsent) return;
    state = states_.size();
    state_numbers_.Insert(stack, others, 0, state);
    states_.push_back({stack, others, kDead, stacks_[stack].nullable || states_[others].nullable});
  });
  found_.resize(first_found);
  return state;
}

int32_t Automaton::StartOf(int32_t node) { return StateOf(Open(Push({node, 0, kEmptyStack}))); }

Automaton::Product Automaton::ProductOf(Frame frame) {
  if (frame.count != 0) return products_[frame.count];
  const int32_t* sides = grammar_[frame.node].args;
  return {StartOf(sides[0]), StartOf(sides[1])};
}

int32_t Automaton::Number(Product product) {
  int32_t number = product_numbers_.Find(product.left, product.right, 0);
  if (number == TripleMap::kAbsent) {
    number = products_.size();
    product_numbers_.Insert(product.left, product.right, 0, number);
    products_.push_back(product);
  }
  return number;
}

// Once a repeat has begun, everything above it on the stack is the rest of its current round. So
// until the repeat ends, a token's bytes are all in its alphabet, and the token starts no more
// rounds than its reach. A bound further away than that cannot show in the mask.
int32_t Automaton::LowestEquivalent(Frame frame) {
  const Node& node = grammar_[frame.node];
  if (node.kind != Kind::kRepeat || frame.count == 0) return frame.count;
  const int32_t count = frame.count, low = node.args[1], high = node.args[2];
  if (count == low) return count;
  const int32_t reach = tokens_.Reach(node.alphabet, work_);
  if (count < low) return low - count > reach ? 0 : count;
  return high - count >= reach ? low : count;
}

bool Automaton::Nullable(Frame frame) const {
  const Node& node = grammar_[frame.node];
  if (frame.count == 0 || node.kind == Kind::kText) return node.nullable;
  if (node.kind == Kind::kRepeat) return node.nullable || frame.count >= node.args[1];
  const Product sides = products_[frame.count];
  return states_[sides.left].nullable && states_[sides.right].nullable;
}

}  // namespace grammar_guard
