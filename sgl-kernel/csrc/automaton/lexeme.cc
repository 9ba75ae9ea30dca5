#include "automaton/lexeme.h"

namespace grammar_guard {
namespace {

constexpr int kLongestCountedString = 40;
constexpr size_t kMostOpenStates = 100;

// The texts, with no escape that can be avoided, that lead on from the state, up to as many as are
// `wanted`.
int64_t CountTexts(Automaton& automaton, StateId id, int64_t wanted, int depth, int& tries) {
  if (depth == kLongestCountedString || --tries < 0) return 1;
  int64_t count = automaton.Open(id).is_accepting;
  const bool must_escape = automaton.Open(id).first == ByteSet::Of('\\');
  automaton.ForEachMove(
      id, must_escape ? ~ByteSet() : ~ByteSet::Of('\\'), [&](int byte, StateId next) {
        if (count >= wanted) return;
        const int64_t ways = automaton.Alike(id, byte).Count();
        count += ways * CountTexts(automaton, next, (wanted - count) / ways + 1, depth + 1, tries);
      });
  return std::min(count, wanted);
}

}  // namespace

Lexeme::Lexeme(std::string_view data, int32_t reach, std::shared_ptr<Usage> usage)
    : meter(std::move(usage)),
      table(Table::Load(data, false)),
      automaton(table, meter, nullptr, true),
      reach(reach),
      banked(FindBankedRepeat(table, reach)) {
  meter.Add(sizeof(Lexeme) + data.size() + table.SizeInBytes());
}

bool Lexeme::HasPlentyOfStrings() {
  if (!has_plenty_) has_plenty_ = HasPlentyAfter(automaton.Step(automaton.Start(table.root), '"'));
  return *has_plenty_;
}

bool Lexeme::HasPlentyAfter(StateId state) {
  if (is_open_ended_.value_or(false)) return state != kDead;
  const int32_t known = automaton.Recall(Automaton::Known::kPlenty, state);
  if (known >= 0) return known;
  int tries = limits::kSearchStates / 10;
  const int64_t count = CountTexts(automaton, state, limits::kPlentyOfValues, 0, tries);
  return automaton.Remember(Automaton::Known::kPlenty, state, 0, count >= limits::kPlentyOfValues);
}

bool Lexeme::IsOpenEnded() {
  if (is_open_ended_) return *is_open_ended_;
  std::vector<StateId> states{automaton.Step(automaton.Start(table.root), '"')};
  bool is_open = true;
  for (size_t i = 0; is_open && i < states.size(); ++i) {
    is_open = i < kMostOpenStates && HasPlentyAfter(states[i]);
    automaton.ForEachMove(states[i], ~ByteSet(), [&](int, StateId next) {
      if (next != kEnd && !std::count(states.begin(), states.end(), next)) states.push_back(next);
    });
  }
  return *(is_open_ended_ = is_open);
}

std::shared_ptr<Lexeme> Lexemes::Find(std::string data) {
  if (const auto found = known.find(data); found != known.end()) return found->second;
  auto lexeme = std::make_shared<Lexeme>(data, reach_, usage_);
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

StateId Automaton::InLexeme(Cell frame, StateId state) {
  if (state <= kEnd) return state == kDead ? kDead : frame.rest;
  frame.lexeme.state = state;
  Lexeme& lexeme = LexemeOf(frame.node);
  const BankedRepeat& repeat = lexeme.banked;
  if (repeat.node == kNoNode) return Intern(frame);
  const LeastCount least = lexeme.automaton.LeastCountOf(state, repeat.node);
  // A minimum is part of a state's distance, so it stays there where distances are measured.
  const bool may_bank =
      least.rounds > 0 && !(least.is_minimum && (measures_ || repeat.is_intersected));
  const int32_t banked =
      may_bank ? std::max(least.rounds + frame.lexeme.banked - repeat.window, 0) : 0;
  frame.lexeme.state = lexeme.automaton.AddRounds(state, repeat.node, frame.lexeme.banked - banked);
  frame.lexeme.banked = banked;
  return Intern(frame);
}

StateId Automaton::RunLexeme(StateId id, std::string_view& bytes) {
  const Cell cell = CellOf(id);
  Lexeme& lexeme = LexemeOf(cell.node);
  Automaton& inner = lexeme.automaton;
  StateId state = cell.lexeme.state;
  const size_t stop = bytes.size() - std::min<size_t>(bytes.size(), lexeme.reach);
  for (; bytes.size() > stop && state > kEnd; bytes.remove_prefix(1)) {
    const uint8_t byte = bytes.front();
    if (inner.Open(state).is_accepting && Open(cell.rest).first.Has(byte)) {
      if (inner.Open(state).first.Has(byte)) break;  // It may go either way.
      bytes.remove_prefix(1);
      return Step(cell.rest, byte);
    }
    state = inner.Step(state, byte);
  }
  return state == cell.lexeme.state ? id : InLexeme(cell, state);
}

bool Automaton::Uses(const Lexeme& lexeme) const {
  return std::any_of(bindings_.begin(), bindings_.end(),
                     [&](const Binding& each) { return each.lexeme.get() == &lexeme; });
}

}  // namespace grammar_guard
