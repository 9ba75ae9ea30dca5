// The part of a walk that looks up lexemes' results; see lexeme_masks.h.
#include "masks/walk.h"

namespace grammar_guard {
namespace {

constexpr size_t kFewThreads = 6;    // More are walked together, as one state.
constexpr size_t kManyLexemes = 32;  // With more, none is looked up: each may take a scan.

constexpr int kVisitsPerThread = 100;  // Added to the limit of a narrow walk, where they are many.

// Exits that cannot be taken do no harm, so all the places of a JSON value share stored results.
const ByteSet& Widened(const ByteSet& exit_bytes) {
  static const ByteSet kMarks = ByteSet::Of(",:]}"), kAfterValue = kMarks | ByteSet::Of(" \t\n\r");
  const ByteSet& wider = exit_bytes.Has(' ') ? kAfterValue : kMarks;
  return !exit_bytes.IsEmpty() && (exit_bytes & ~wider).IsEmpty() ? wider : exit_bytes;
}

}  // namespace

void Walk::VisitWithStored(Place place, StateId id) {
  const State& state = automaton_.Open(id);
  if (place->children == 1 && !state.first.Has(place.trie->ByteOf(place->child))) return;
  if (state.thread_count > int32_t{kManyLexemes}) {
    if (CountLexemes(state) > kManyLexemes) return VisitChildren(place, id, true);
    if (place.trie == &tokens_.trie() && place.node == 0) {
      most_visits_ += kVisitsPerThread * state.thread_count;
    }
  }
  SmallVector<StateId> walked;
  visits_ += state.thread_count / 4;
  for (const StateId thread : state) {
    if (visits_ > most_visits_) return;
    if (!AddStored(place, automaton_.CellOf(thread))) walked.Add(thread);
  }
  if (walked.size() > kFewThreads) {
    const bool is_all = walked.size() == static_cast<size_t>(state.thread_count);
    return VisitChildren(place, is_all ? id : automaton_.Union(walked), true);
  }
  for (const StateId thread : walked) VisitThread(place, thread);
}

size_t Walk::CountLexemes(const State& state) {
  SmallVector<const Lexeme*> lexemes;
  for (const StateId thread : state) {
    const Cell cell = automaton_.CellOf(thread);
    if (cell.frame == Frame::kLexeme) lexemes.Add(&automaton_.LexemeOf(cell.node));
  }
  lexemes.SortAndDropRepeats();
  return lexemes.size();
}

// False if the thread has to be walked instead.
bool Walk::AddStored(Place place, Cell thread) {
  if (thread.frame == Frame::kLexeme) {
    return AddStored(place, automaton_.LexemeOf(thread.node), thread.lexeme.state, thread.rest);
  }
  if (thread.frame == Frame::kScan) return VisitScan(place, thread), true;
  if (thread.frame != Frame::kUnique) return false;
  const UniqueItem item = automaton_.UniqueItemOf(thread);
  if (item.text != UniqueItem::kForgotten) return false;
  // As for any string, and then less the few tokens that would make it a used one.
  Lexeme& lexeme = automaton_.LexemeOf(thread, item);
  const StateId rest = automaton_.AfterValue(thread, "");
  const size_t parts = out_.parts.size(), tokens = out_.tokens.size();
  const bool asks_rivals = item.rivals != 0 && on_stored;
  const int32_t extra = !asks_rivals           ? 0
                        : lexeme.IsOpenEnded() ? limits::kNewOpenStringBytes
                                               : limits::kNewValueBytes;
  if (!AddStored(place, lexeme, item.state, rest, extra)) return false;
  forgot = true;
  if (item.rivals == 0 || on_stored) return true;
  const bool is_root = place.trie == &tokens_.trie() && place.node == 0;
  if (is_root && lexeme.IsOpenEnded()) place.trie = &tokens_.with_quote();
  MaskRecipe own;
  FindRepeats(place, automaton_.ReaderOf(thread), automaton_.Open(rest).first, own.removed);
  if (own.removed.empty()) return true;
  // In a part of its own, since another thread may still take those tokens.
  own.parts.assign(out_.parts.begin() + parts, out_.parts.end());
  own.tokens.assign(out_.tokens.begin() + tokens, out_.tokens.end());
  out_.parts.resize(parts);
  out_.tokens.resize(tokens);
  out_.parts.push_back(made_.emplace_back(stored_->known().Find(own)).get());
  return true;
}

bool Walk::AddStored(Place place, Lexeme& lexeme, StateId inner, StateId rest,
                     int32_t extra_bytes) {
  const ByteSet& exit_bytes = Widened(automaton_.Open(rest).first);
  const LexemeMask& mask = stored_->Find(lexeme, inner, exit_bytes, *place.trie, place.node);
  if (!mask.endings) return false;
  if (mask.inside) {
    out_.parts.push_back(mask.inside.get());
    const int32_t inside = AddLengths(lexeme.automaton.Distance(inner), mask.growth);
    longest_after = std::max(longest_after, AddLengths(inside, automaton_.Distance(rest)));
    if (on_stored) on_stored(AddLengths(inside, extra_bytes), rest);
  }
  if (mask.endings->merged[0].children > 0) Visit({&mask.endings->merged, 0}, rest);
  for (const Exit& exit : mask.endings->large) {
    if (const StateId next = Step(rest, exit.trie->ByteOf(exit.node))) {
      Visit({exit.trie, exit.node}, next);
    }
  }
  return true;
}

void Walk::FindRepeats(Place place, const ValueReader& reader, const ByteSet& after,
                       std::vector<int32_t>& repeats) {
  if (reader.rivals == 0) return;
  const Trie& trie = *place.trie;
  const ByteSet bytes = reader.RivalBytes() & reader.NextBytes();
  for (int32_t child = place->child; child < place->child + place->children; ++child) {
    if (!bytes.Has(trie.ByteOf(child))) continue;
    ValueReader next = reader;
    if (next.Advance(trie.ByteOf(child)) && next.CanBeNew()) {
      FindRepeats(place.At(child), next, after, repeats);
      continue;
    }
    const ByteSet onward = after | next.NextBytes();  // The mask has no other tokens to remove.
    trie.AppendTokensAt(child, repeats);
    for (int32_t below = trie[child].child; below < trie[child].child + trie[child].children;
         ++below) {
      if (onward.Has(trie.ByteOf(below))) trie.AppendTokensUnder(below, repeats);
    }
  }
}

}  // namespace grammar_guard
