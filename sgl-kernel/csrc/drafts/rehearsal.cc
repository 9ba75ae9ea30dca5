#include "drafts/rehearsal.h"

#include <set>

#include "drafts/literals.h"
#include "drafts/speller.h"
#include "matcher/automaton_answer.h"

namespace grammar_guard {
namespace {

constexpr size_t kLookahead = 24;  // Bytes.

// The reply has every key in its declared order, two items in each list, and short values.
class Script {
 public:
  // Appends to `text`, after which the automaton is in `state`. Returns false at the reply's end.
  bool Extend(Automaton& automaton, StateId state, std::string& text) {
    const ByteSet& first = automaton.Open(state).first;
    std::vector<std::string> options;
    const bool is_gap = !is_in_string_ && (last_ == ':' || last_ == ',');
    if (is_gap && first.Has(' ')) return Append(" ", text);
    if (is_in_string_ && last_ == '"' && first.Has('a') && first.Has('"')) return Append("a", text);
    if (!is_in_string_ && first.Has(',')) options.push_back(",");
    if (const int byte = TowardsEndOfLexeme(automaton, state); byte >= 0) {
      options.emplace_back(1, byte);
    }
    Candidates literals;
    AddLiterals(automaton, state, literals);
    for (const Candidate& literal : literals) options.emplace_back(literal.text);
    for (const std::string& option : options) {
      if (tried_.emplace(state, option).second) return Append(option, text);
    }
    for (const char closer : {'"', '}', ']'}) {
      if (first.Has(closer) && (closer == '"') == is_in_string_) return Append({&closer, 1}, text);
    }
    return !options.empty() && Append(options[0], text);
  }

 private:
  // -1 outside a lexeme, and where it may end.
  static int TowardsEndOfLexeme(Automaton& automaton, StateId state) {
    for (const StateId thread : automaton.Open(state)) {
      const Cell cell = automaton.CellOf(thread);
      if (cell.frame != Frame::kLexeme) continue;
      Automaton& inner = automaton.LexemeOf(cell.node).automaton;
      if (inner.Open(cell.lexeme.state).is_accepting) continue;
      std::pair<int32_t, int> best{kNever, -1};
      const auto consider = [&](int byte, StateId next) {
        if (inner.Distance(next) < best.first) best = {inner.Distance(next), byte};
      };
      for (const ByteSet& bytes :
           {ByteSet::Range('a', 'z'), ByteSet::Range('1', '9'), ByteSet::Range('!', '~')}) {
        inner.ForEachMove(cell.lexeme.state, bytes, consider);
      }
      if (best.second >= 0) return best.second;
    }
    return -1;
  }

  bool Append(std::string_view more, std::string& text) {
    is_in_string_ ^= std::count(more.begin(), more.end(), '"') % 2;
    last_ = more.back();
    text += more;
    return true;
  }

  std::set<std::pair<StateId, std::string>> tried_;
  bool is_in_string_ = false;
  char last_ = 0;
};

}  // namespace

void Rehearse(const std::shared_ptr<Grammar>& grammar) {
  Store& store = grammar->store();
  const Speller speller(store.tokens);
  std::optional<AutomatonAnswer> answer;
  Script script;
  std::string ahead;
  const auto next_piece = [&] {
    answer->NextTokens();
    Automaton& automaton = grammar->automaton();
    for (StateId state = answer->state(); ahead.size() < kLookahead;) {
      const StateId end = automaton.Step(state, ahead);
      if (end == kDead || !script.Extend(automaton, end, ahead)) break;
    }
    if (ahead.empty()) return false;
    Speller::Spelling tokens;
    speller.Spell(std::string_view(ahead).substr(0, speller.FirstPiece(ahead)), tokens);
    return std::all_of(tokens.begin(), tokens.end(), [&](int32_t token) {
      if (token < 0 || (answer->NextTokens(), !answer->Accept(token))) return false;
      return ahead.erase(0, store.tokens.BytesOf(token).size()), true;
    });
  };
  bool goes_on = true;
  for (int64_t left = limits::kRehearsalWork; goes_on;) {
    const auto lock = store.mutex.LockWhenIdle();
    goes_on = left > 0 && store.HasRoomToSpare();
    try {
      if (goes_on) {
        store.BeginRequest();
        store.usage->Allow(limits::kRehearsalSlice);
        if (!answer) answer.emplace(grammar);
        goes_on = next_piece() && answer->tokens().size() < limits::kRehearsalTokens;
        left -= store.usage->Spent();
      }
    } catch (const std::exception&) {
      goes_on = false;
    }
    if (!goes_on) answer.reset();
  }
}

}  // namespace grammar_guard
