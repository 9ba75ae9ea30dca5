#include "masks/builder.h"

namespace grammar_guard {
namespace {

constexpr size_t kFewThreads = 4;    // More are walked together, as one state.
constexpr size_t kLargeEnding = 48;  // Tokens.

}  // namespace

int32_t MaskBuilder::Build(Automaton& automaton, StateId state, MaskRecipe& out) {
  Walk walk(automaton, tokens_, out);
  SmallVector<StateId> walked;
  std::vector<int32_t> repeats;
  for (const StateId id : automaton.Open(state)) {
    const Cell thread = automaton.CellOf(id);
    bool is_added = thread.frame == Frame::kTokens;
    if (thread.frame == Frame::kLexeme) {
      is_added =
          AddLexeme(automaton, automaton.LexemeOf(thread.node), thread.a, thread.rest, walk, out);
    } else if (thread.frame == Frame::kUnique) {
      const UniqueItem item = automaton.UniqueItemOf(thread);
      if (item.text == UniqueItem::kForgotten) {
        const StateId rest = automaton.AfterValue(thread, item);
        is_added =
            AddLexeme(automaton, automaton.LexemeOf(thread, item), item.state, rest, walk, out);
        if (is_added) FindRepeats(automaton, thread, item, 0, repeats);
      }
    }
    if (!is_added) walked.Add(id);
  }
  if (walked.size() > kFewThreads) {
    walk.OverVocabulary(automaton.Union(walked));
  } else {
    for (const StateId thread : walked) walk.OverVocabulary(thread);
  }
  for (const int32_t token : repeats) {  // Another thread may still take it.
    if (automaton.Step(state, tokens_.BytesOf(token)) == kDead) out.removed.push_back(token);
  }
  return walk.longest_after;
}

bool MaskBuilder::AddLexeme(Automaton& automaton, Lexeme& lexeme, StateId inner, StateId rest,
                            Walk& walk, MaskRecipe& out) {
  lexeme.last_used = clock;
  if (!keeps_) return false;
  const StateId alike = lexeme.automaton.WithSmallCounts(inner, tokens_.longest());
  const LexemeMask& stored = MaskOf(lexeme, alike, automaton.Open(rest).first);
  if (!stored.inside) return false;
  out.parts.push_back(stored.inside);
  walk.From(stored.endings, 0, rest);
  for (const Walk::Exit& exit : stored.large_endings) {
    const StateId next = automaton.Step(rest, exit.trie->ByteOf(exit.node));
    if (next != kDead) walk.From(*exit.trie, exit.node, automaton.Forget(next));
  }
  const int32_t inside = AddLengths(lexeme.automaton.Distance(inner), stored.growth);
  walk.longest_after = std::max(walk.longest_after, AddLengths(inside, automaton.Distance(rest)));
  return true;
}

const LexemeMask& MaskBuilder::MaskOf(Lexeme& lexeme, StateId state, const ByteSet& exit_bytes) {
  if (!lexeme.masks) lexeme.masks = std::make_shared<LexemeMasks>();
  auto& by_state = lexeme.masks->by_state;
  if (static_cast<size_t>(state) >= by_state.size()) {
    lexeme.meter.Add((state + 1 - by_state.size()) * sizeof(by_state[0]));
    by_state.resize(state + 1);
  }
  for (const auto& stored : by_state[state]) {
    if (stored->exit_bytes == exit_bytes) return *stored;
  }
  const LexemeMask& made = *by_state[state].emplace_back(Compute(lexeme, state, exit_bytes));
  lexeme.meter.Add(sizeof(made) + made.endings.SizeInBytes());
  return made;
}

std::unique_ptr<LexemeMask> MaskBuilder::Compute(Lexeme& lexeme, StateId state,
                                                 const ByteSet& exit_bytes) {
  auto made = std::make_unique<LexemeMask>();
  made->exit_bytes = exit_bytes;
  MaskRecipe inside;
  Walk walk(lexeme.automaton, tokens_, inside);
  walk.exit_bytes = exit_bytes;
  walk.OverVocabulary(state);
  if (walk.exits.size() > limits::kLexemeExits) return made;
  made->inside = known_.Find(inside);
  made->growth = std::max(walk.longest_after - lexeme.automaton.Distance(state), 0);

  std::vector<Trie::Entry> endings;
  std::vector<int32_t> below;
  for (const Walk::Exit& exit : walk.exits) {
    below.clear();
    if (!exit.trie->AppendTokensUnder(exit.node, below, kLargeEnding)) {
      made->large_endings.push_back(exit);
      continue;
    }
    for (const int32_t token : below) {
      endings.push_back({tokens_.BytesOf(token).substr(exit.depth), token});
    }
  }
  made->endings = Trie(std::move(endings));
  return made;
}

void MaskBuilder::FindRepeats(Automaton& automaton, Cell thread, const UniqueItem& item,
                              int32_t node, std::vector<int32_t>& repeats) {
  Lexeme& lexeme = automaton.LexemeOf(thread, item);
  const Trie& trie = tokens_.trie();
  for (const int byte : automaton.RivalBytes(item) & lexeme.automaton.Open(item.state).first) {
    const int32_t child = trie.Child(node, byte);
    if (child == 0) continue;
    UniqueItem next = item;
    if (automaton.Advance(lexeme, next, thread.b, byte) &&
        automaton.CanBeNew(lexeme, next, thread.b)) {
      FindRepeats(automaton, thread, next, child, repeats);
    } else {
      trie.AppendTokensUnder(child, repeats);
    }
  }
}

}  // namespace grammar_guard
