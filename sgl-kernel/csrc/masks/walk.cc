#include "masks/walk.h"

namespace grammar_guard {

void Walk::OverVocabulary(StateId state) {
  const size_t known_tokens = out_.tokens.size(), known_exits = exits.size();
  visits_left_ = limits::kNarrowWalk;
  Visit(tokens_.trie(), 0, state, 0);
  if (std::exchange(visits_left_, INT64_MAX) >= 0) return;

  out_.tokens.resize(known_tokens);
  exits.resize(known_exits);
  out_.bits.resize(tokens_.words());
  Visit(tokens_.slices().others, 0, state, 0);
  for (const Slice& slice : tokens_.slices().slices) OverSlice(slice, state);
  for (const int32_t token : out_.tokens) out_.bits[token >> 5] |= 1u << (token & 31);
  out_.tokens.clear();
}

StateId Walk::Step(StateId state, int byte) {
  const StateId next = automaton_.Step(state, byte);
  return automaton_.table().has_unique ? automaton_.Forget(next) : next;
}

void Walk::Visit(const Trie& trie, int32_t node, StateId state, int32_t depth) {
  if (--visits_left_ < 0) return;
  const Cell cell = automaton_.CellOf(state);
  longest_after = std::max(longest_after, automaton_.Distance(state));
  if (cell.frame == Frame::kText && !filter) {
    const Table& table = automaton_.table();
    const std::string_view text(&table.text[cell.a], table.nodes[cell.node].high - cell.a);
    return VisitText(trie, node, text, depth, [&] { return cell.rest; });
  }
  if (trie[node].token_count && (!filter || filter(state))) trie.AppendTokensAt(node, out_.tokens);
  if (trie[node].children == 0) return;
  if (cell.frame != Frame::kPrefix || filter) return VisitChildren(trie, node, state, depth);
  const int32_t dearest = automaton_.table().ChoiceOf(cell.node).dearest;
  longest_after = std::max(longest_after, AddLengths(automaton_.Distance(state), dearest));
  VisitPrefix(trie, node, cell, depth);
}

void Walk::VisitChildren(const Trie& trie, int32_t node, StateId id, int32_t depth) {
  const State& state = automaton_.Open(id);
  const int32_t begin = trie[node].child, end = begin + trie[node].children;
  if (state.is_accepting && depth > 0 && !exit_bytes.IsEmpty()) {
    for (int32_t child = begin; child < end; ++child) {
      if (exit_bytes.Has(trie.ByteOf(child))) exits.push_back({&trie, child, depth});
    }
  }
  const auto visit = [&](int32_t child) {
    if (const StateId next = Step(id, trie.ByteOf(child))) Visit(trie, child, next, depth + 1);
  };
  if (end - begin > 32 && state.first.Count() < 8) {
    for (const int byte : state.first) {
      if (const int32_t child = trie.Child(node, byte)) visit(child);
    }
  } else {
    for (int32_t child = begin; child < end; ++child) {
      if (state.first.Has(trie.ByteOf(child))) visit(child);
    }
  }
}

template <typename After>
void Walk::VisitText(const Trie& trie, int32_t node, std::string_view text, int32_t depth,
                     After after) {
  for (const uint8_t byte : text) {
    trie.AppendTokensAt(node, out_.tokens);
    if ((node = trie.Child(node, byte)) == 0) return;
  }
  if (trie[node].children == 0) return trie.AppendTokensAt(node, out_.tokens);
  Visit(trie, node, after(), depth + text.size());
}

void Walk::VisitPrefix(const Trie& trie, int32_t node, Cell cell, int32_t depth) {
  const Table& table = automaton_.table();
  const Choice& choice = table.ChoiceOf(cell.node);
  const Prefix& parent = choice.prefixes[cell.a];
  for (cell.a = parent.child; cell.a < parent.child + parent.children; ++cell.a) {
    const Prefix& prefix = choice.prefixes[cell.a];
    if (!automaton_.HasAvailable(cell.node, cell.b, prefix.begin, prefix.end)) continue;
    const int32_t child = trie.Child(node, prefix.byte);
    if (child == 0) continue;
    const int32_t whole = prefix.children == 0 ? prefix.end : prefix.longer;
    for (int32_t i = prefix.begin; i < whole; ++i) {
      const Option& option = choice.options[i];
      if (!automaton_.IsAvailable(cell.node, cell.b, option)) continue;
      VisitText(trie, child, table.TextOf(option.literal).substr(prefix.depth), depth + 1,
                [&] { return automaton_.AfterLiteral(cell.node, cell.b, option, cell.rest); });
    }
    if (whole == prefix.end) continue;
    trie.AppendTokensAt(child, out_.tokens);
    VisitPrefix(trie, child, cell, depth + 1);
  }
}

}  // namespace grammar_guard
