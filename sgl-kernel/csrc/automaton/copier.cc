#include "automaton/copier.h"

#include "automaton/lexeme.h"
#include "base/copy_graph.h"

namespace grammar_guard {

StateId StateCopier::Copy(StateId root) {
  return CopyGraph(root, states_, [&](StateId id, auto copy_of) -> std::optional<StateId> {
    Cell cell = from_.CellOf(id);
    if (cell.frame == Frame::kEither) {  // Its stacks are sorted by numbers, which change.
      SmallVector<StateId> stacks;
      from_.AppendStacks(id, stacks);
      bool has_all = true;
      for (StateId& stack : stacks) has_all &= copy_of(stack);
      return has_all ? std::optional(to_.Union(stacks)) : std::nullopt;
    }
    if (!copy_of(cell.rest)) return std::nullopt;
    if (cell.frame == Frame::kBoth && !(copy_of(cell.both.left) && copy_of(cell.both.right)))
      return std::nullopt;
    CopyData(cell);
    return to_.Intern(cell);
  });
}

void StateCopier::CopyData(Cell& cell) {
  JsonValues& values = to_.values_;
  if (cell.frame == Frame::kLexeme) {
    cell.lexeme.state =
        CopyInLexeme(from_.LexemeOf(cell.node), to_.LexemeOf(cell.node), cell.lexeme.state);
  } else if (cell.frame == Frame::kScan) {
    cell.scan.record = to_.records_.Add(from_.ScanOf(cell));
  } else if (cell.frame == Frame::kUnique) {
    UniqueItem item = from_.UniqueItemOf(cell);
    item.state = CopyInLexeme(from_.LexemeOf(cell, item), to_.LexemeOf(cell, item), item.state);
    item.rivals = values.CopySet(from_.values_, item.rivals, sets_);
    item.escape = values.CopyText(from_.values_, item.escape, texts_);
    if (item.text != UniqueItem::kForgotten) {
      item.text = values.CopyText(from_.values_, item.text, texts_);
    }
    cell.options.unique_item = to_.records_.Add(item);
  }
  const bool has_progress = cell.frame == Frame::kItem || cell.frame == Frame::kNext ||
                            cell.frame == Frame::kUnique || cell.frame == Frame::kPrefix;
  if (has_progress && cell.options.progress != 0) {
    const int32_t used =
        values.CopySet(from_.values_, from_.UsedValues(cell.options.progress), sets_);
    cell.options.progress = to_.WithUsedValues(from_, cell.options.progress, used);
  }
}

StateId StateCopier::CopyInLexeme(Lexeme& from, Lexeme& to, StateId id) {
  if (&from == &to) return id;  // It was not evicted.
  std::unique_ptr<StateCopier>& copier = lexemes_[&from];
  if (!copier) copier = std::make_unique<StateCopier>(from.automaton, to.automaton);
  return copier->Copy(id);
}

}  // namespace grammar_guard
