#include "masks/walk.h"

namespace grammar_guard {

void Walk::OverVocabulary(StateId state) {
  if (Below(tokens_.trie(), 0, state)) return out_.DropRepeats();
  out_.Clear();
  exits.clear();
  OverSlices(state);
}

bool Walk::Below(const Trie& trie, int32_t node, StateId state) {
  if (stored_) {
    VisitBelow({&trie, node}, state);
  } else {
    VisitChildren({&trie, node}, state, false);
  }
  automaton_.usage().Spend(visits_ / 4);
  return visits_ <= most_visits_;
}

StateId Walk::Step(StateId state, int byte) {
  const StateId next = automaton_.Step(state, byte);
  if (!automaton_.table().has_unique) return next;
  const StateId forgotten = automaton_.Forget(next);
  forgot |= forgotten != next;
  return forgotten;
}

void Walk::Visit(Place place, StateId state) {
  if (++visits_ > most_visits_) return;
  if (place->token_count && (!filter || filter(state))) {
    place.trie->AppendTokensAt(place.node, out_.tokens);
  }
  longest_after = std::max(longest_after, automaton_.Distance(state));
  if (place->children > 0) VisitBelow(place, state);
}

void Walk::VisitBelow(Place place, StateId state) {
  const Frame top = automaton_.CellOf(state).frame;
  if (stored_ && top != Frame::kText && top != Frame::kPrefix) {
    VisitWithStored(place, state);
  } else {
    VisitThread(place, state);
  }
}

void Walk::VisitThread(Place place, StateId thread) {
  const Table& table = automaton_.table();
  const Cell cell = automaton_.CellOf(thread);
  const int32_t distance = automaton_.Distance(thread);
  longest_after = std::max(longest_after, distance);
  if (cell.frame == Frame::kUnique && automaton_.UniqueItemOf(cell).phase == ValueReader::kBare) {
    const ValueReader reader = automaton_.ReaderOf(cell);
    VisitBare(place, {thread, reader.pending.size(), automaton_.AfterValue(cell, "")}, reader);
  } else if (cell.frame == Frame::kScan) {
    VisitScan(place, cell);
  } else if (filter) {
    VisitChildren(place, thread, true);
  } else if (cell.frame == Frame::kText) {
    const int32_t child =
        place.trie->Child(place.node, static_cast<uint8_t>(table.text[cell.text.offset]));
    if (child == 0) return;
    const int32_t left = table.nodes[cell.node].high - cell.text.offset - 1;
    VisitText(place.At(child), {&table.text[cell.text.offset + 1], static_cast<size_t>(left)},
              [&] { return cell.rest; });
  } else if (cell.frame == Frame::kPrefix) {
    longest_after =
        std::max(longest_after, AddLengths(distance, table.ChoiceOf(cell.node).max_min_length));
    VisitPrefix(place, cell);
  } else {
    VisitChildren(place, thread, true);
  }
}

void Walk::VisitChildren(Place place, StateId id, bool may_exit) {
  const Trie& trie = *place.trie;
  const State& state = automaton_.Open(id);
  const int32_t begin = place->child, end = begin + place->children;
  if (may_exit && state.is_accepting && !exit_bytes.IsEmpty()) {
    for (int32_t child = begin; child < end; ++child) {
      if (exit_bytes.Has(trie.ByteOf(child))) exits.push_back({&trie, child});
    }
  }
  const auto visit = [&](int32_t child) {
    if (const StateId next = Step(id, trie.ByteOf(child))) Visit(place.At(child), next);
  };
  if (end - begin > 32 && state.first.Count() < 8) {
    for (const int byte : state.first) {
      if (const int32_t child = trie.Child(place.node, byte)) visit(child);
    }
  } else {
    for (int32_t child = begin; child < end && visits_ <= most_visits_; ++child) {
      if (state.first.Has(trie.ByteOf(child))) visit(child);
    }
  }
}

// The tokens at the place and below it, where `text` and then `after()` are still to come.
template <typename After>
void Walk::VisitText(Place place, std::string_view text, After after) {
  for (const uint8_t byte : text) {
    place.trie->AppendTokensAt(place.node, out_.tokens);
    if ((place.node = place.trie->Child(place.node, byte)) == 0) return;
  }
  if (place->children == 0) return place.trie->AppendTokensAt(place.node, out_.tokens);
  Visit(place, after());
}

void Walk::VisitPrefix(Place place, Cell cell) {
  const Table& table = automaton_.table();
  const Choice& choice = table.ChoiceOf(cell.node);
  int32_t& index = cell.options.prefix;
  const Prefix& parent = choice.prefixes[index];
  for (index = parent.child; index < parent.child + parent.children; ++index) {
    const Prefix& prefix = choice.prefixes[index];
    if (!automaton_.HasAvailable(cell.node, cell.options.progress, prefix.begin, prefix.end))
      continue;
    const Place child = place.At(place.trie->Child(place.node, prefix.byte));
    if (child.node == 0) continue;
    const int32_t whole = prefix.children == 0 ? prefix.end : prefix.longer;
    for (int32_t i = prefix.begin; i < whole; ++i) {
      const Option& option = choice.options[i];
      if (prefix.end - prefix.begin > 1 &&
          !automaton_.IsAvailable(cell.node, cell.options.progress, option)) {
        continue;
      }
      VisitText(child, table.TextOf(option.literal).substr(prefix.depth), [&] {
        return automaton_.AfterLiteral(cell.node, cell.options.progress, option, cell.rest);
      });
    }
    if (whole == prefix.end) continue;
    child.trie->AppendTokensAt(child.node, out_.tokens);
    if (child->children > 0) VisitPrefix(child, cell);
  }
}

void Walk::VisitBare(Place place, const BareValue& value, const ValueReader& reader) {
  const ByteSet own = reader.NextBytes();
  const ByteSet& after = automaton_.Open(value.after).first;
  for (int32_t i = 0; i < place->children; ++i) {
    const Place child = place.At(place->child + i);
    const int byte = child.trie->ByteOf(child.node);
    if (after.Has(byte) && reader.IsWholeAndNew()) {
      const StateId ended = automaton_.AfterValue(automaton_.CellOf(value.thread), reader.pending);
      if (const StateId next = Step(ended, byte)) Visit(child, next);
    }
    if (!own.Has(byte)) continue;
    automaton_.usage().Spend(2);
    ValueReader next = reader;
    if (!next.Advance(byte)) continue;
    const bool may_end = next.IsWholeAndNew();
    if (!may_end && !next.CanBeNew()) continue;
    // To the filter, a value that may end here is as good as one that has.
    const std::string_view added = std::string_view(next.pending).substr(value.length);
    if (!filter || filter(may_end ? value.after : automaton_.Step(value.thread, added))) {
      child.trie->AppendTokensAt(child.node, out_.tokens);
    }
    if (child->children > 0) VisitBare(child, value, next);
  }
}

}  // namespace grammar_guard
