// Transitions: computed once for each group of bytes, and then kept in the state.
#include "automaton/automaton.h"
#include "automaton/lexeme.h"

namespace grammar_guard {

// Inside a literal, a lexeme or a unique string, no state is made for the bytes on the way.
StateId Automaton::Step(StateId id, std::string_view bytes, bool may_split) {
  while (id != kDead && !bytes.empty()) {
    const Cell cell = CellOf(id);
    const size_t left = bytes.size();
    if (cell.frame == Frame::kText) {
      const size_t count = std::min<size_t>(table_.nodes[cell.node].high - cell.text.offset, left);
      if (std::memcmp(&table_.text[cell.text.offset], bytes.data(), count) != 0) return kDead;
      id = TextFrom(cell.node, cell.text.offset + count, cell.rest);
      bytes.remove_prefix(count);
    } else if (cell.frame == Frame::kLexeme) {
      id = RunLexeme(id, bytes);
    } else if (cell.frame == Frame::kPrefix) {
      id = RunPrefix(cell, bytes);
    } else if (cell.frame == Frame::kUnique) {
      id = RunUnique(cell, bytes);
    } else if (cell.frame == Frame::kEither && may_split && IsInsideValues(id)) {
      States stacks;
      AppendStacks(id, stacks);
      usage_.Spend(stacks.size());
      for (StateId& stack : stacks) stack = Step(stack, bytes, false);
      return Union(stacks);
    }
    if (bytes.size() == left && id != kDead) {
      id = Step(id, static_cast<uint8_t>(bytes.front()));
      bytes.remove_prefix(1);
    }
  }
  return id;
}

// Whether a set's stacks are best stepped one by one: they are all inside lexemes, as in an `anyOf`
// of strings, or one is inside a unique value, as an undeclared key beside a declared one is.
bool Automaton::IsInsideValues(StateId id) const {
  bool are_lexemes = true;
  for (; CellOf(id).frame == Frame::kEither; id = CellOf(id).rest) {
    are_lexemes &= CellOf(CellOf(id).either.other).frame == Frame::kLexeme;
  }
  return CellOf(id).frame == Frame::kUnique || (are_lexemes && CellOf(id).frame == Frame::kLexeme);
}

StateId Automaton::Derive(StateId id, int byte) {
  State& state = Open(id);
  usage_.Spend(state.thread_count);
  States next;
  bool is_literal = false;
  for (const StateId each : state) {
    const Cell thread = CellOf(each);
    const size_t before = next.size();
    StepThread(thread, byte, next);
    is_literal |=
        next.size() > before && (thread.frame == Frame::kText || thread.frame == Frame::kPrefix);
  }
  const StateId target = Union(next);
  const ByteSet alike = is_literal ? ByteSet::Of(byte) : Alike(id, byte);
  if (target == kDead) {
    state.first &= ~alike;
    return kDead;
  }
  if (!state.row && state.edge_count + alike.Count() > State::kFewEdges) {
    usage_.Spend(16);
    state.row = arena_.New<StateId>(256);
    for (int i = 0; i < state.edge_count; ++i) {
      state.row[state.edge_bytes[i]] = state.edge_targets[i];
    }
  }
  for (const int each : alike) {
    if (state.row) {
      state.row[each] = target;
    } else {
      state.edge_bytes[state.edge_count] = each;
      state.edge_targets[state.edge_count++] = target;
    }
  }
  return target;
}

void Automaton::StepThread(Cell thread, int byte, States& next) {
  const Node& node = table_.nodes[thread.node];
  const auto after = [&](PartialCharacter partial) {
    if (partial.missing == 0) return thread.rest;
    const NodeId owner = partial.bits == PartialCharacter::kAnyEnding ? 0 : NodeId{thread.node};
    return Intern({owner, partial, thread.rest});
  };
  StateId target = kDead;
  switch (thread.frame) {
    case Frame::kText:
      if (static_cast<uint8_t>(table_.text[thread.text.offset]) != byte) return;
      target = TextFrom(thread.node, thread.text.offset + 1, thread.rest);
      break;
    case Frame::kChars:
      if (!table_.classes[node.index].first().Has(byte)) return;
      target = after(table_.classes[node.index].Begin(byte));
      break;
    case Frame::kPartial:
      if (!FirstBytes(thread).Has(byte)) return;
      target = thread.partial.bits == PartialCharacter::kAnyEnding
                   ? after({thread.partial.bits, thread.partial.missing - 1})
                   : after(table_.classes[node.index].Extend(thread.partial, byte));
      break;
    case Frame::kPrefix:
      return StepPrefix(thread, byte, next);
    case Frame::kScan:
      return ScannerOf(thread).ForEachStep(
          ScanOf(thread), byte, [&](const Scan& scan) { next.Add(InScan(thread, scan)); });
    case Frame::kLexeme:
      target = InLexeme(thread, LexemeOf(thread.node).automaton.Step(thread.lexeme.state, byte));
      break;
    case Frame::kBoth:
      target = StepBoth(thread, byte);
      break;
    case Frame::kUnique:
      target = StepUnique(thread, byte);
      break;
    default:
      return;
  }
  if (target != kDead) next.Add(target);
}

ByteSet Automaton::AlikeInScan(Cell thread, int byte) {
  const Scanner& scanner = ScannerOf(thread);
  if (scanner.source) return ByteSet::Of(byte);
  const auto after = [&, scan = ScanOf(thread)](int each) {
    Scan next = scan;
    return scanner.Step(next, each) ? next : Scan{-1, 0, 0, 0, {}};
  };
  usage_.Spend(16);
  const Scan wanted = after(byte);
  ByteSet alike;
  for (int each = 0; each < 256; ++each) {
    if (const Scan next = after(each); std::memcmp(&next, &wanted, sizeof(Scan)) == 0)
      alike.Add(each);
  }
  return alike;
}

ByteSet Automaton::Alike(StateId id, int byte) {
  const State& state = Open(id);
  if (!state.first.Has(byte)) return ~state.first;
  ByteSet alike = state.first;
  usage_.Spend(1 + state.thread_count / 4);
  for (const StateId each : state) {
    const Cell thread = CellOf(each);
    const Node& node = table_.nodes[thread.node];
    if (thread.frame == Frame::kLexeme) {
      alike &= LexemeOf(thread.node).automaton.Alike(thread.lexeme.state, byte);
    } else if (thread.frame == Frame::kBoth) {
      alike &= Alike(thread.both.left, byte) & Alike(thread.both.right, byte);
    } else if (thread.frame == Frame::kScan) {
      alike &= AlikeInScan(thread, byte);
    } else if (const ByteSet first = FirstBytes(thread); !first.Has(byte)) {
      alike &= ~first;
    } else if (thread.frame == Frame::kChars) {
      alike &= table_.classes[node.index].Alike(byte);
    } else if (thread.frame == Frame::kPartial &&
               (thread.partial.bits == PartialCharacter::kAnyEnding ||
                thread.partial.missing == 1)) {
      alike &= first;
    } else if (thread.frame != Frame::kUnique) {
      return ByteSet::Of(byte);
    } else {
      const UniqueItem item = UniqueItemOf(thread);
      if (item.text != UniqueItem::kForgotten) return ByteSet::Of(byte);
      const ByteSet rivals = ReaderOf(thread).RivalBytes();
      if (rivals.Has(byte)) return ByteSet::Of(byte);
      alike &= LexemeOf(thread, item).automaton.Alike(item.state, byte) & ~rivals;
    }
  }
  return alike;
}

}  // namespace grammar_guard
