#include "masks/closing.h"

namespace grammar_guard {

int32_t Completions::Need(StateId state) {
  state = Plain(state);
  if (const auto known = moves_.find(state); known != moves_.end()) return known->second.need;
  std::vector<std::pair<StateId, Move>> path;
  for (StateId on = state; on != kDead && !moves_.count(on); on = path.back().second.next) {
    automaton_.usage().Spend(4);
    path.emplace_back(on, Choose(on));
  }
  meter_.Add(48 * path.size());
  for (auto step = path.rbegin(); step != path.rend(); ++step) {
    step->second.need = FewestTokens(step->second);
    moves_.insert(*step);
  }
  return path.empty() ? kNever : path.front().second.need;
}

void Completions::AppendFirstTokens(StateId state, int32_t most, std::vector<int32_t>& out) {
  if (Need(state) == kNever) return;
  const Trie& trie = tokens_.trie();
  Move move = moves_.at(Plain(state));
  for (int32_t node = 0; move.byte >= 0 && (node = trie.Child(node, move.byte));) {
    move = moves_.at(move.next);
    if (move.need <= most) trie.AppendTokensAt(node, out);
  }
}

Completions::Move Completions::Choose(StateId id) {
  const State& state = automaton_.Open(id);
  if (state.is_accepting) return {kFinished, kDead, 0};
  Move best{kToken, kDead, 0};
  const auto consider = [&](int byte, StateId next) {
    if (automaton_.Distance(next) < automaton_.Distance(best.next)) best = {byte, next, 0};
  };
  StateId nearest = kDead;
  for (const StateId thread : state) {
    if (automaton_.Distance(thread) < automaton_.Distance(nearest)) nearest = thread;
    const Cell cell = automaton_.CellOf(thread);
    if (cell.frame == Frame::kTokens) consider(kToken, cell.rest);
  }
  if (automaton_.Distance(best.next) < automaton_.Distance(id)) return best;
  // The first byte that brings the end nearer wins. Whitespace and control characters come last.
  static const ByteSet kOrder[] = {ByteSet::Of('"'), ByteSet::Range('0', '~'),
                                   ByteSet::Range('!', '/'), ~ByteSet::Range('!', '~')};
  const ByteSet likely = automaton_.Open(nearest).first;
  for (const ByteSet& among : {likely, ~likely}) {
    for (ByteSet bytes : kOrder) {
      bytes &= among & state.first;
      for (int byte = bytes.Next(0); byte < 256; byte = bytes.Next(byte)) {
        consider(byte, Plain(automaton_.Step(id, byte)));
        if (automaton_.Distance(best.next) < automaton_.Distance(id)) return best;
        bytes &= ~automaton_.Alike(id, byte);
      }
    }
  }
  return best;
}

int32_t Completions::FewestTokens(Move move) const {
  if (move.byte == kFinished) return 0;
  if (move.next == kDead) return kNever;
  if (move.byte == kToken) return AddLengths(1, moves_.at(move.next).need);
  int32_t fewest = kNever;
  const Trie& trie = tokens_.trie();
  for (int32_t node = 0; move.byte >= 0 && (node = trie.Child(node, move.byte));) {
    move = moves_.at(move.next);
    if (trie[node].token_count) fewest = std::min(fewest, AddLengths(1, move.need));
  }
  return fewest;
}

}  // namespace grammar_guard
