#include "drafts/literals.h"

#include <algorithm>
#include <tuple>

namespace grammar_guard {
namespace {

constexpr size_t kMostLiterals = 24;
constexpr int32_t kMostOptionsRead = 512;

// Where keys may come in any order, those declared before the last one used were probably skipped.
void AddSortedLiterals(Automaton& automaton, Cell cell, Candidates& out) {
  const Table& table = automaton.table();
  const Choice& choice = table.ChoiceOf(cell.node);
  const Prefix& prefix = choice.prefixes[cell.options.prefix];
  const auto begin = choice.options.begin() + prefix.longer;
  const auto end = begin + std::min(prefix.end - prefix.longer, kMostOptionsRead);
  automaton.usage().Spend((end - begin) / 8);
  const size_t first = out.size();
  int32_t next_in_order = INT32_MAX, last_used = -1;
  for (auto option = begin; option != end; ++option) {
    if (automaton.IsAvailable(cell.node, cell.options.progress, *option)) {
      const std::string_view rest = table.TextOf(option->literal).substr(prefix.depth);
      out.Add({rest, option->literal, option->place, option->IsNeeded(), 0});
      if (option->IsInOrder()) next_in_order = std::min(next_in_order, option->place);
    } else if (!option->IsInOrder()) {
      last_used = std::max(last_used, option->place);
    }
  }
  for (auto option = begin; option != end; ++option) {
    if (option->IsInOrder() && option->place < next_in_order) {
      last_used = std::max(last_used, option->place);
    }
  }
  for (size_t i = first; i < out.size(); ++i) {
    if (out[i].order < last_used) out[i].order += choice.options.size();
  }
}

}  // namespace

void AddLiterals(Automaton& automaton, StateId state, Candidates& out) {
  const Table& table = automaton.table();
  for (const StateId thread : automaton.Open(state)) {
    automaton.usage().Spend(1);
    const Cell cell = automaton.CellOf(thread);
    if (cell.frame == Frame::kText) {
      const std::string_view rest =
          table.TextOf(cell.node).substr(cell.text.offset - table.nodes[cell.node].low);
      out.Add({rest, cell.node, cell.node, false, 0});
    } else if (cell.frame == Frame::kPrefix) {
      AddSortedLiterals(automaton, cell, out);
    }
  }
  const auto key = [](const Candidate& each) { return std::tie(each.order, each.node); };
  std::sort(out.begin(), out.end(), [&](auto& a, auto& b) { return key(a) < key(b); });
  const auto is_same = [](auto& a, auto& b) { return a.node == b.node && a.text == b.text; };
  const size_t distinct = std::unique(out.begin(), out.end(), is_same) - out.begin();
  out.Truncate(std::min(distinct, kMostLiterals));
}

}  // namespace grammar_guard
