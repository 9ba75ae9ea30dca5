#include "matcher/bad_words.h"

#include "matcher/automaton_answer.h"

namespace grammar_guard {

BadWords::BadWords(std::shared_ptr<Store> store, std::string_view phrases, bool decodes)
    : store_(std::move(store)),
      phrases_(phrases),
      decodes_(decodes),
      clean_(store_->tokens.words()) {
  for (int32_t token = 0; token < store_->tokens.size(); ++token) {
    Progress blank;
    clean_[token >> 5] |= uint32_t{Read(blank, token)} << (token & 31);
  }
}

bool BadWords::Read(Progress& progress, int32_t token) const {
  const TokenKind kind = store_->tokens.KindOf(token);
  if (kind != TokenKind::kText) progress = {};
  if (kind != TokenKind::kText && kind != TokenKind::kControl) return true;
  const std::string_view bytes = store_->tokens.BytesOf(token);
  const auto read = [&](uint8_t byte) { return ReadByte(progress, byte); };
  return std::all_of(bytes.begin(), bytes.end(), read);
}

bool BadWords::ReadByte(Progress& progress, uint8_t byte) const {
  const auto step = [&](int32_t& state, uint8_t next) {
    return (state = phrases_.Next(state, next)) != Phrases::kFound;
  };
  if (!step(progress.written, byte)) return false;
  if (!decodes_) return true;
  if (byte != '\\' && !progress.escape.IsOpen()) return step(progress.decoded, byte);
  const int32_t code = progress.escape.Read(byte);
  if (code == Escape::kInvalid) progress.decoded = progress.written;
  for (const uint8_t each : code < 0 ? "" : ToUtf8(code)) {
    if (!step(progress.decoded, each)) return false;
  }
  return true;
}

// The tokens below the node that finish a phrase which began before them. `blank` is where the
// same bytes lead from the start of a text.
void BadWords::FindEndings(int32_t node, Progress progress, Progress blank,
                           std::vector<int32_t>& out) const {
  if (std::memcmp(&progress, &blank, sizeof(Progress)) == 0) return;
  const Trie& trie = store_->tokens.trie();
  store_->usage->Spend(1 + trie[node].children / 8);
  for (int32_t child = trie[node].child; child < trie[node].child + trie[node].children; ++child) {
    Progress next = progress, next_blank = blank;
    if (!ReadByte(next_blank, trie.ByteOf(child))) continue;
    if (ReadByte(next, trie.ByteOf(child))) {
      FindEndings(child, next, next_blank, out);
    } else {
      trie.AppendTokensUnder(child, out);
    }
  }
}

const Mask& BadWords::Filter(const Mask& mask, Progress progress, AutomatonAnswer* answer) const {
  MaskRecipe recipe;
  std::vector<uint32_t>& bits = recipe.bits;
  bits.resize(clean_.size());
  mask.AddTo(bits.data());
  for (size_t w = 0; w < bits.size(); ++w) bits[w] &= clean_[w];
  std::vector<int32_t> endings;
  FindEndings(0, progress, {}, endings);
  for (const int32_t token : endings) bits[token >> 5] &= ~(1u << (token & 31));
  if (answer) DropDeadEnds(bits, progress, *answer);
  return store_->Borrow(store_->known.Find(recipe));
}

void BadWords::DropDeadEnds(std::vector<uint32_t>& bits, Progress progress,
                            AutomatonAnswer& answer) const {
  std::vector<int32_t> tokens;
  for (size_t w = 0; w < bits.size(); ++w) {
    for (uint32_t word = bits[w]; word; word &= word - 1) {
      tokens.push_back(32 * w + __builtin_ctz(word));
    }
    if (tokens.size() > limits::kForeseenTokens) return;
  }
  Automaton& automaton = answer.grammar().automaton();
  int steps_left = 0;
  const auto goes_on = [&](const auto& self, StateId id, Progress here) -> bool {
    const State& state = automaton.Open(id);
    if (state.is_accepting || state.reads_tokens || --steps_left < 0) return true;
    for (const int byte : ByteSet(state.first)) {
      Progress next = here;
      const StateId after = ReadByte(next, byte) ? automaton.Step(id, byte) : kDead;
      if (after != kDead && self(self, after, next)) return true;
    }
    return false;
  };
  for (const int32_t token : tokens) {
    Progress next = progress;
    Read(next, token);
    steps_left = limits::kForeseenBytes;
    if (!goes_on(goes_on, answer.grammar().Advance(answer.state(), token), next)) {
      bits[token >> 5] &= ~(1u << (token & 31));
    }
  }
}

}  // namespace grammar_guard
