#include "masks/lexeme_masks.h"

#include <deque>

#include "masks/walk.h"

namespace grammar_guard {

struct StoredMasks {
  struct Entry {
    uint64_t trie;
    int32_t node;
    StateId state;
    ByteSet exit_bytes;
    const LexemeMask* mask;
  };

  explicit StoredMasks(Meter& meter) : numbers(meter) {}

  NumberTable numbers;
  std::vector<Entry> entries{{}};
  std::deque<LexemeMask> masks;
};

namespace {

constexpr size_t kLargeEnding = 48;  // Tokens.

void CollectEndings(const Trie& trie, int32_t node, std::string bytes,
                    std::deque<std::string>& texts, std::vector<Trie::Entry>& endings) {
  bytes += trie.ByteOf(node);
  std::vector<int32_t> tokens;
  trie.AppendTokensAt(node, tokens);
  if (!tokens.empty()) texts.push_back(bytes);
  for (const int32_t token : tokens) endings.push_back({texts.back(), token});
  for (int32_t i = 0; i < trie[node].children; ++i) {
    CollectEndings(trie, trie[node].child + i, bytes, texts, endings);
  }
}

}  // namespace

Endings::Endings(std::vector<Exit> exits) : all(std::move(exits)) {
  std::sort(all.begin(), all.end());
  std::deque<std::string> texts;
  std::vector<Trie::Entry> entries;
  std::vector<int32_t> below;
  for (const Exit& exit : all) {
    below.clear();
    if (exit.trie->AppendTokensUnder(exit.node, below, kLargeEnding)) {
      CollectEndings(*exit.trie, exit.node, "", texts, entries);
    } else {
      large.push_back(exit);
    }
  }
  merged = Trie(std::move(entries));
}

const LexemeMask& LexemeMasks::Find(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes,
                                    const Trie& trie, int32_t node, bool may_estimate) {
  lexeme.last_used = clock;
  if (!lexeme.masks) lexeme.masks = std::make_shared<StoredMasks>(lexeme.meter);
  StoredMasks& stored = *lexeme.masks;
  const uint64_t hash = Mix(Mix(exit_bytes.Hash(), trie.id() << 32 | node), state);
  const auto is_it = [&](int32_t number) {
    const StoredMasks::Entry& entry = stored.entries[number];
    return entry.trie == trie.id() && entry.node == node && entry.state == state &&
           entry.exit_bytes == exit_bytes;
  };
  if (const int32_t number = stored.numbers.Find(hash, is_it)) return *stored.entries[number].mask;

  const LexemeMask* mask;
  const StateId same =
      lexeme.automaton.WithCounts(state, Automaton::Counts::kSame, tokens_.longest());
  if (same != state) {
    mask = &Find(lexeme, same, exit_bytes, trie, node, may_estimate);
  } else {
    std::optional<LexemeMask> made;
    if (may_estimate && &trie == &tokens_.trie() && node == 0)
      made = Between(lexeme, state, exit_bytes);
    mask = &stored.masks.emplace_back(made ? std::move(*made)
                                           : Compute(lexeme, state, exit_bytes, trie, node));
    lexeme.meter.Add(sizeof(LexemeMask));
    if (mask->endings.use_count() == 1) {
      lexeme.meter.Add(sizeof(Endings) + mask->endings->merged.SizeInBytes() +
                       mask->endings->all.size() * sizeof(Exit));
    }
  }
  lexeme.meter.Add(sizeof(StoredMasks::Entry));
  stored.entries.push_back({trie.id(), node, state, exit_bytes, mask});
  stored.numbers.Find(hash, is_it) = stored.entries.size() - 1;
  return *mask;
}

LexemeMask LexemeMasks::Compute(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes,
                                const Trie& trie, int32_t node) {
  LexemeMask made;
  MaskRecipe inside;
  Walk walk(lexeme.automaton, tokens_, inside);
  walk.exit_bytes = exit_bytes;
  if (&trie == &tokens_.trie() && node == 0) {
    walk.OverVocabulary(state);
  } else if (!walk.Below(trie, node, state)) {
    return made;
  }
  if (walk.exits.size() > limits::kLexemeExits) return made;
  made.endings = std::make_shared<Endings>(std::move(walk.exits));
  made.is_wide = !inside.bits.empty();
  if (made.is_wide || !inside.tokens.empty()) made.inside = known_.Find(inside);
  made.growth = std::max(walk.longest_after - lexeme.automaton.Distance(state), 0);
  if (walk.longest_after >= kFar) {  // It holds kEndless, in place of some minimum of the table's.
    made.growth = 0;
    for (const Node& each : lexeme.table.nodes) {
      if (each.kind == Kind::kRepeat) made.growth = AddLengths(made.growth, each.shortest);
    }
  }
  return made;
}

// A state takes all that it takes with stricter counts, and nothing that it refuses with looser
// ones. Those two masks serve many states, and they differ in few tokens, which are tried one by
// one.
std::optional<LexemeMask> LexemeMasks::Between(Lexeme& lexeme, StateId state,
                                               const ByteSet& exit_bytes) {
  Automaton& automaton = lexeme.automaton;
  const StateId looser = automaton.WithCounts(state, Automaton::Counts::kLooser, 0);
  const StateId stricter = automaton.WithCounts(state, Automaton::Counts::kStricter, 0);
  if (looser == state || stricter == state) return std::nullopt;
  const LexemeMask& most = Find(lexeme, looser, exit_bytes, tokens_.trie(), 0, false);
  if (!most.is_wide) return std::nullopt;
  const LexemeMask& least = Find(lexeme, stricter, exit_bytes, tokens_.trie(), 0, false);
  if (!least.is_wide) return std::nullopt;

  automaton.usage().Spend(tokens_.words() / 32);
  std::vector<int32_t> unsure;
  for (int32_t w = 0; w < tokens_.words(); ++w) {
    for (uint32_t word = most.inside->bits[w] & ~least.inside->bits[w]; word; word &= word - 1) {
      unsure.push_back(32 * w + __builtin_ctz(word));
    }
    if (unsure.size() > limits::kUnsureTokens) return std::nullopt;
  }
  automaton.usage().Spend(unsure.size() + most.endings->all.size() / 4);
  MaskRecipe inside;
  inside.parts.push_back(least.inside.get());
  for (const int32_t token : unsure) {
    if (automaton.Step(state, tokens_.BytesOf(token)) != kDead) inside.tokens.push_back(token);
  }

  const std::vector<Exit>& sure = least.endings->all;
  std::vector<Exit> exits;
  for (const Exit& exit : most.endings->all) {
    if (std::binary_search(sure.begin(), sure.end(), exit)) continue;
    unsure.clear();
    exit.trie->AppendTokensUnder(exit.node, unsure, 0);
    const StateId end = automaton.Step(state, tokens_.BytesOf(unsure[0]).substr(0, exit.depth));
    if (automaton.Open(end).is_accepting) exits.push_back(exit);
  }
  LexemeMask made{least.endings, known_.Find(inside), std::max(most.growth, least.growth), false};
  if (!exits.empty()) {
    exits.insert(exits.end(), sure.begin(), sure.end());
    made.endings = std::make_shared<Endings>(std::move(exits));
  }
  return made;
}

}  // namespace grammar_guard
