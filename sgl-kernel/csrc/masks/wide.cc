// The part of a walk that takes whole slices of the vocabulary; see vocabulary/slices.h.
#include "masks/walk.h"

namespace grammar_guard {

void Walk::OverSlices(StateId state) {
  const Slices& slices = tokens_.slices();
  out_.bits.resize(tokens_.words());
  Sweep(slices.others, slices.flat_others, 0, slices.flat_others.size(), state);
  for (const Slice& slice : slices.slices) OverSlice(slice, state);
}

void Walk::Sweep(const Trie& trie, const std::vector<FlatNode>& nodes, int32_t begin, int32_t end,
                 StateId start) {
  struct Level {
    StateId id;
    const State* state;
  };
  automaton_.usage().Spend((end - begin) / 8);
  std::vector<Level> levels(tokens_.longest() + 1);
  levels[0] = {start, &automaton_.Open(start)};
  const bool has_unique = automaton_.table().has_unique, has_filter = filter != nullptr;
  uint32_t* const bits = out_.bits.data();
  int32_t longest = longest_after;
  for (int32_t i = begin; i < end;) {
    const FlatNode& node = nodes[i];
    const Level from = levels[node.depth - 1];
    if (from.state->is_accepting && exit_bytes.Has(node.byte) && node.depth > 1 &&
        !node.is_repeat) {
      exits.push_back({&trie, node.node, node.depth - 1});
    }
    StateId next = from.state->row && !has_unique ? from.state->row[node.byte] : kDead;
    if (next == kDead &&
        (!from.state->first.Has(node.byte) || !(next = Step(from.id, node.byte)))) {
      i = node.end;
      continue;
    }
    levels[node.depth] = {next, &automaton_.Open(next)};
    longest = std::max(longest, automaton_.Distance(next));
    const bool counts = node.token >= 0 && (!has_filter || filter(next));
    bits[counts ? node.token >> 5 : 0] |= uint32_t{counts} << (node.token & 31);
    ++i;
  }
  longest_after = longest;
}

void Walk::OverSlice(const Slice& slice, StateId state) {
  // For each head: the longest body that is allowed, or -1 where the tokens have to be walked.
  SmallVector<int, 130> reaches;
  SmallVector<std::pair<StateId, int>> known;
  std::array<size_t, limits::kSliceLength + 1> tokens_with{};
  for (const Slice::Head& head : slice.heads) {
    const StateId next = head.byte == Slice::kNoHead ? state : Step(state, head.byte);
    auto* found =
        std::find_if(known.begin(), known.end(), [&](auto& k) { return k.first == next; });
    if (found == known.end()) {
      known.Add({next, Reach(next, *slice.alphabet).value_or(-1)});
      found = known.end() - 1;
    }
    reaches.Add(found->second);
    tokens_with[std::max(found->second, 0)] += head.members.size();
  }

  // The commonest reach gives a stored mask, which is then corrected for the other heads.
  const int usual = std::max_element(tokens_with.begin(), tokens_with.end()) - tokens_with.begin();
  std::vector<uint32_t> bits = slice.up_to[usual];
  for (size_t i = 0; i < slice.heads.size(); ++i) {
    const Slice::Head& head = slice.heads[i];
    if (const int reach = std::max(reaches[i], 0); reach != usual) {
      for (const auto [token, length] : head.members) {
        bits[token >> 5] ^= uint32_t{(length <= reach) != (length <= usual)} << (token & 31);
      }
    }
    if (reaches[i] < 0) Sweep(slice.trie, slice.flat, head.begin, head.end, state);
  }
  for (size_t w = 0; w < bits.size(); ++w) out_.bits[w] |= bits[w];
}

std::optional<int> Walk::Reach(StateId start, const Alphabet& alphabet) {
  if (start == kDead) return 0;
  const bool may_exit = !(exit_bytes & alphabet.first).IsEmpty();
  std::vector<StateId> level{start};  // The states after each string of one length.
  int reach = 0;
  bool takes_all = true;
  for (int length = 1; length <= limits::kSliceLength && !level.empty(); ++length) {
    SmallVector<StateId> next;
    for (const StateId state : level) {
      if (may_exit && automaton_.Open(state).is_accepting) return std::nullopt;
      takes_all &= StepAll(state, alphabet, next);
    }
    next.SortAndDropRepeats();
    if (next.size() > limits::kSliceStates) return std::nullopt;
    bool takes_any = false;
    for (const StateId state : next) {
      longest_after = std::max(longest_after, automaton_.Distance(state));
      const bool takes = !filter || filter(state);
      takes_any |= takes;
      takes_all &= takes;
    }
    if (takes_any && !takes_all) return std::nullopt;
    if (takes_all) reach = length;
    if (std::equal(next.begin(), next.end(), level.begin(), level.end())) {
      return takes_all ? limits::kSliceLength : reach;
    }
    level.assign(next.begin(), next.end());
  }
  return reach;
}

bool Walk::StepAll(StateId start, const Alphabet& alphabet, SmallVector<StateId>& next) {
  // Inside a counted string every character leads to one state, and many masks ask again.
  const int32_t known = automaton_.Recall(Automaton::Known::kSpread, start, alphabet.number);
  if (known > 0) {
    next.Add(known);
    return true;
  }
  const size_t first = next.size();
  if (!Spread(start, alphabet, next)) return false;
  if (std::all_of(next.begin() + first, next.end(), [&](StateId s) { return s == next[first]; })) {
    automaton_.Remember(Automaton::Known::kSpread, start, alphabet.number, next[first]);
  }
  return true;
}

bool Walk::Spread(StateId start, const Alphabet& alphabet, SmallVector<StateId>& next) {
  bool takes_all = true;
  for (const std::vector<ByteSet>& spelling : alphabet.spellings) {
    SmallVector<StateId> states;
    states.Add(start);
    size_t begin = 0;
    for (const ByteSet& place : spelling) {
      const size_t end = states.size();
      for (; begin < end; ++begin) {
        const StateId state = states[begin];
        const ByteSet bytes = place & automaton_.Open(state).first;
        takes_all &= bytes == place;
        for (const int byte : bytes) {
          const StateId after = Step(state, byte);
          takes_all &= after != kDead;
          if (after && std::find(states.begin() + end, states.end(), after) == states.end()) {
            states.Add(after);
          }
        }
      }
    }
    for (; begin < states.size(); ++begin) next.Add(states[begin]);
  }
  return takes_all;
}

}  // namespace grammar_guard
