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
  return {option, ValueReader::kStart, BindLexeme(table_.nodes[item.node].first).start, 0, 0, 0};
}

ValueReader Automaton::ReaderOf(Cell cell) {
  const UniqueItem item = UniqueItemOf(cell);
  const bool is_bare = item.phase == ValueReader::kBare;
  return {&LexemeOf(cell, item),
          &values_,
          UsedValues(cell.options.progress),
          item.phase,
          item.state,
          item.rivals,
          values_.Text(is_bare ? item.text : item.escape)};
}

bool Automaton::HasValuesLeft(int32_t progress, const Option& item) {
  const Binding& value = BindLexeme(table_.nodes[item.node].first);
  const ValueReader start{
      value.lexeme.get(), &values_, UsedValues(progress), ValueReader::kStart, value.start, 0, {}};
  return value.lexeme->HasPlentyOfStrings() || start.CanBeNew();
}

StateId Automaton::StepUnique(Cell thread, int byte) {
  const char letter = byte;
  std::string_view bytes(&letter, 1);
  return ReadValue(thread, bytes);
}

StateId Automaton::RunUnique(Cell thread, std::string_view& bytes) {
  const bool is_string = UniqueItemOf(thread).phase == ValueReader::kString;
  return is_string ? ReadValue(thread, bytes) : Intern(thread);
}

// Takes the bytes up to the end of a string, or all of them.
StateId Automaton::ReadValue(Cell thread, std::string_view& bytes) {
  ValueReader reader = ReaderOf(thread);
  UniqueItem item = UniqueItemOf(thread);
  size_t count = 0;
  bool is_closed = false;
  while (count < bytes.size() && !is_closed) {
    if (!reader.Advance(static_cast<uint8_t>(bytes[count++]))) return kDead;
    is_closed = reader.phase == ValueReader::kString && reader.IsWholeAndNew();
  }
  if (!reader.CanBeNew()) return kDead;
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  const bool is_kept = item.text != UniqueItem::kForgotten;
  if (is_closed) return AfterValue(thread, is_kept ? values_.Text(item.text).append(taken) : "");
  if (is_kept) item.text = values_.Append(item.text, taken);
  item.escape = reader.phase == ValueReader::kString ? values_.Append(0, reader.pending) : 0;
  item.phase = reader.phase;
  item.state = reader.state;
  item.rivals = reader.rivals;
  thread.options.unique_item = records_.Add(item);
  return Intern(thread);
}

StateId Automaton::AfterValue(Cell cell, std::string_view spelling) {
  const Usage::Doing doing(usage_, Activity::kUniqueValues);
  const Option& option = table_.ChoiceOf(cell.node).options[UniqueItemOf(cell).option];
  int32_t used = UsedValues(cell.options.progress);
  if (!spelling.empty()) used = values_.Insert(used, CanonicalValue(spelling));
  const int32_t progress = ProgressAfter(cell.node, cell.options.progress, option, used);
  const StateId next = Intern({Frame::kNext, cell.node, progress, cell.rest});
  return Push(table_.nodes[option.node].second, next);
}

std::optional<int> Automaton::FirstByteOfValue(StateId id) {
  for (const StateId thread : Open(id)) {
    if (CellOf(thread).frame != Frame::kUnique) continue;
    const UniqueItem item = UniqueItemOf(CellOf(thread));
    if (item.phase != ValueReader::kString || item.text == UniqueItem::kForgotten) continue;
    if (!values_.IsShort(item.text, limits::kRepeatableTokens)) return std::nullopt;
    const std::string text = values_.Text(item.text);
    if (text.size() > 1) return static_cast<uint8_t>(text[1]);
  }
  return -1;
}

StateId Automaton::Forget(StateId id) {
  State& state = Open(id);
  if (!state.knows_value) return id;
  if (state.forgotten != kDead) return state.forgotten;
  States stacks;
  AppendStacks(id, stacks);
  for (StateId& stack : stacks) {
    Cell cell = CellOf(stack);
    if (cell.frame != Frame::kUnique) continue;
    UniqueItem item = UniqueItemOf(cell);
    if (item.phase != ValueReader::kString || !LexemeOf(cell, item).HasPlentyOfStrings()) continue;
    item.text = UniqueItem::kForgotten;
    cell.options.unique_item = records_.Add(item);
    stack = Intern(cell);
  }
  return state.forgotten = Union(stacks);
}

}  // namespace grammar_guard
