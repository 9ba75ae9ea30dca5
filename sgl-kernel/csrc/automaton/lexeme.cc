#include "automaton/lexeme.h"

namespace grammar_guard {
namespace {

constexpr int kLongestCountedString = 40;

// The texts without escapes that lead on from the state, or at least as many as are `wanted`.
int64_t CountTexts(Automaton& automaton, StateId id, int64_t wanted, int depth, int& tries) {
  if (depth == kLongestCountedString || --tries < 0) return 1;
  int64_t count = automaton.Open(id).is_accepting;
  automaton.ForEachMove(id, ~ByteSet::Of('\\'), [&](int byte, StateId next) {
    if (count >= wanted) return;
    const int64_t ways = automaton.Alike(id, byte).Count();
    count += ways * CountTexts(automaton, next, (wanted - count) / ways + 1, depth + 1, tries);
  });
  return count;
}

}  // namespace

Lexeme::Lexeme(std::string_view data, std::shared_ptr<Usage> usage)
    : meter(std::move(usage)),
      table(Table::Load(data, false)),
      automaton(table, meter, nullptr, true) {
  meter.Add(sizeof(Lexeme) + data.size() + table.SizeInBytes());
}

bool Lexeme::HasPlentyOfStrings() {
  if (!has_plenty_) {
    const StateId inside = automaton.Step(automaton.Start(table.root), '"');
    int tries = limits::kSearchStates / 10;
    has_plenty_ =
        CountTexts(automaton, inside, limits::kPlentyOfValues, 0, tries) >= limits::kPlentyOfValues;
  }
  return *has_plenty_;
}

std::shared_ptr<Lexeme> Lexemes::Find(std::string data) {
  if (const auto found = known.find(data); found != known.end()) return found->second;
  auto lexeme = std::make_shared<Lexeme>(data, usage_);
  return known[std::move(data)] = std::move(lexeme);
}

const Automaton::Binding& Automaton::BindLexeme(NodeId id) {
  if (binding_of_.empty()) {
    binding_of_.resize(table_.nodes.size());
    meter_.Add(4 * binding_of_.size());
  }
  if (binding_of_[id] == 0) {
    std::string data = table_.Extract(id);
    usage_.Spend(data.size() / 64);
    const std::shared_ptr<Lexeme> lexeme = lexemes_->Find(std::move(data));
    const Node& node = table_.nodes[id];
    Automaton& own = lexeme->automaton;
    const NodeId root = lexeme->table.root;
    bindings_.push_back({lexeme, node.kind == Kind::kRepeat
                                     ? own.Rounds(root, node.low, node.high, kEnd)
                                     : own.Start(root)});
    binding_of_[id] = bindings_.size();
  }
  return bindings_[binding_of_[id] - 1];
}

StateId Automaton::InLexeme(NodeId node, StateId state, StateId rest) {
  if (state == kDead) return kDead;
  return state == kEnd ? rest : Intern({Frame::kLexeme, node, state, 0, rest});
}

bool Automaton::Uses(const Lexeme& lexeme) const {
  return std::any_of(bindings_.begin(), bindings_.end(),
                     [&](const Binding& each) { return each.lexeme.get() == &lexeme; });
}

}  // namespace grammar_guard
