// Values that have to differ: the items of a set, and undeclared keys.
//
// The values used so far are part of the members' progress, and the value under way is part of its
// frame. So uniqueness is exact for each parse, and rollback and drafts need nothing more.
#include "automaton/automaton.h"
#include "automaton/lexeme.h"

namespace grammar_guard {

Lexeme& Automaton::LexemeOf(Cell cell, const UniqueItem& item) {
  return LexemeOf(table_.nodes[table_.ChoiceOf(cell.node).options[item.option].node].first);
}

UniqueItem Automaton::NewUniqueItem(NodeId members, const Option& item) {
  const int32_t option = &item - table_.ChoiceOf(members).options.data();
  return {option, UniqueItem::kStart, BindLexeme(table_.nodes[item.node].first).start, 0, 0, 0};
}

bool Automaton::HasValuesLeft(NodeId members, int32_t progress, const Option& item) {
  Lexeme& lexeme = LexemeOf(table_.nodes[item.node].first);
  return lexeme.HasPlentyOfStrings() || CanBeNew(lexeme, NewUniqueItem(members, item), progress);
}

bool Automaton::Advance(Lexeme& lexeme, UniqueItem& item, int32_t progress, int byte) {
  if ((item.state = lexeme.automaton.Step(item.state, byte)) == kDead) return false;
  const char letter = byte;
  if (item.phase == UniqueItem::kStart) {
    item.phase = byte == '"' ? UniqueItem::kString : UniqueItem::kBare;
    if (byte == '"') item.rivals = values_.After(UsedValues(progress), "\"");
  } else if (item.rivals == 0) {
    return true;
  } else if (item.escape != 0 || byte == '\\') {
    const auto decoded = DecodeEscape(values_.Text(item.escape) + letter);
    item.escape = decoded ? 0 : values_.Append(item.escape, byte);
    if (decoded) item.rivals = values_.After(item.rivals, *decoded);
  } else if (byte == '"') {
    return !values_.HasEmpty(std::exchange(item.rivals, 0));
  } else {
    item.rivals = values_.After(item.rivals, {&letter, 1});
  }
  return true;
}

ByteSet Automaton::RivalBytes(const UniqueItem& item) const {
  if (item.rivals == 0) return {};
  if (item.escape != 0) return ~ByteSet();
  return values_.FirstBytes(item.rivals) | ByteSet::Of('"') | ByteSet::Of('\\');
}

// A string ends at its quote. A number ends only with the byte after it, so it is asked here.
bool Automaton::IsWholeAndNew(Lexeme& lexeme, const UniqueItem& item, int32_t progress) {
  if (item.phase != UniqueItem::kBare || !lexeme.automaton.Open(item.state).is_accepting) {
    return false;
  }
  const std::string value = CanonicalValue(values_.Text(item.text));
  return !values_.HasEmpty(values_.After(UsedValues(progress), value));
}

bool Automaton::CanBeNew(Lexeme& lexeme, const UniqueItem& start, int32_t progress) {
  const auto is_new = [&](const UniqueItem& item) {
    return item.phase == UniqueItem::kString ? item.rivals == 0
                                             : IsWholeAndNew(lexeme, item, progress);
  };
  if (is_new(start)) return true;
  SmallVector<UniqueItem> queue;  // Breadth first, since a new value is nearly always one byte on.
  queue.Add(start);
  for (size_t i = 0; i < queue.size(); ++i) {
    if (i == limits::kSearchStates) return true;
    for (const int byte : ByteSet(lexeme.automaton.Open(queue[i].state).first)) {
      usage_.Spend(1);
      UniqueItem item = queue[i];
      if (!Advance(lexeme, item, progress, byte)) continue;
      if (item.phase == UniqueItem::kBare) item.text = values_.Append(item.text, byte);
      if (is_new(item)) return true;
      queue.Add(item);
    }
  }
  return false;
}

StateId Automaton::StepUnique(Cell thread, int byte) {
  UniqueItem item = UniqueItemOf(thread);
  Lexeme& lexeme = LexemeOf(thread, item);
  if (!Advance(lexeme, item, thread.b, byte)) return kDead;
  if (item.text != UniqueItem::kForgotten) item.text = values_.Append(item.text, byte);
  if (item.phase == UniqueItem::kString && lexeme.automaton.Open(item.state).is_accepting) {
    return AfterValue(thread, item);
  }
  if (!CanBeNew(lexeme, item, thread.b)) return kDead;
  thread.a = records_.Add(item);
  return Intern(thread);
}

StateId Automaton::AfterValue(Cell cell, UniqueItem item) {
  const Option& option = table_.ChoiceOf(cell.node).options[item.option];
  int32_t used = UsedValues(cell.b);
  if (item.text != UniqueItem::kForgotten) {
    used = values_.Insert(used, CanonicalValue(values_.Text(item.text)));
  }
  const int32_t progress = ProgressAfter(cell.node, cell.b, option, used);
  const StateId next = Intern({Frame::kNext, cell.node, 0, progress, cell.rest});
  return Push(table_.nodes[option.node].second, next);
}

StateId Automaton::Forget(StateId id) {
  if (!Open(id).knows_value) return id;
  if (const int32_t known = Recall(Known::kForgotten, id); known >= 0) return known;
  States stacks;
  AppendStacks(id, stacks);
  for (StateId& stack : stacks) {
    Cell cell = CellOf(stack);
    if (cell.frame != Frame::kUnique) continue;
    UniqueItem item = UniqueItemOf(cell);
    if (item.phase != UniqueItem::kString || !LexemeOf(cell, item).HasPlentyOfStrings()) continue;
    item.text = UniqueItem::kForgotten;
    cell.a = records_.Add(item);
    stack = Intern(cell);
  }
  return Remember(Known::kForgotten, id, 0, Union(stacks));
}

}  // namespace grammar_guard
