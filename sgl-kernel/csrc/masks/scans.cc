// The part of a walk that goes through scanned text; see text/scanner.h.
#include "masks/walk.h"

namespace grammar_guard {
namespace {

constexpr int32_t kLongestEscape = 12;

}  // namespace

void Walk::VisitScan(Place place, Cell cell) {
  const Scan scan = automaton_.ScanOf(cell);
  const int32_t distance = automaton_.Distance(automaton_.InScan(cell, scan));
  longest_after = std::max(longest_after, AddLengths(distance, kLongestEscape));
  // With stored results, the caller has opened the state, and so visits what follows it too.
  if (!AddWithoutPhrases(place, cell)) FollowScan(place, cell, scan, stored_ == nullptr);
}

void Walk::FollowScan(Place place, Cell cell, const Scan& scan, bool may_exit) {
  const Scanner& scanner = automaton_.ScannerOf(cell);
  const ByteSet& after = automaton_.Open(cell.rest).first;
  automaton_.usage().Spend((place->children + place.node % 8) / 8);
  bool meets_exit = false;
  for (int32_t i = 0; i < place->children; ++i) {
    const Place child = place.At(place->child + i);
    const uint8_t byte = child.trie->ByteOf(child.node);
    meets_exit |= after.Has(byte);
    scanner.ForEachStep(scan, byte, [&](const Scan& next) {
      // To the filter, text that may end here is as good as text that has.
      if (child->token_count &&
          (!filter || filter(scanner.MayEnd(next) ? cell.rest : automaton_.InScan(cell, next)))) {
        child.trie->AppendTokensAt(child.node, out_.tokens);
      }
      if (child->children > 0) FollowScan(child, cell, next, true);
    });
  }
  if (!may_exit || !meets_exit || !scanner.MayEnd(scan)) return;
  // Each exit gets the limit of a narrow walk anew, since slices would do far worse here.
  const int64_t before = visits_;
  VisitBelow(place, cell.rest);
  if (visits_ <= most_visits_) automaton_.usage().Spend(std::exchange(visits_, before) - before);
}

// Text that only avoids phrases takes most of the vocabulary, and is in a new state after each
// token. So its mask is the stored one for no phrase under way, less the tokens that finish one.
bool Walk::AddWithoutPhrases(Place place, Cell cell) {
  const Scanner& scanner = automaton_.ScannerOf(cell);
  const Scan scan = automaton_.ScanOf(cell);
  const bool is_root = place.trie == &tokens_.trie() && place.node == 0;
  if (!scan_masks || !is_root || scanner.source || scan.escape.IsOpen()) return false;
  Scan blank = scan;
  blank.phrase = 0;
  if (scanner.high == kNoBound || scanner.high - scan.characters > tokens_.longest()) {
    const int32_t needed = scanner.low - scan.characters;
    blank.characters = needed <= 0 ? scanner.low : needed > tokens_.longest() ? 0 : scan.characters;
  }
  MaskRecipe own;
  if (!FindPhrases(place, cell, scan, blank, false, own.removed)) return false;

  ScanMask& stored = (*scan_masks)[automaton_.InScan(cell, blank)];
  if (!stored.mask) {
    MaskRecipe recipe;
    Walk walk(automaton_, tokens_, recipe, stored_);
    walk.FollowScan(place, cell, blank, false);
    if (walk.visits_ > walk.most_visits_) return false;
    recipe.bits.resize(tokens_.words());
    for (const int32_t token : recipe.tokens) recipe.bits[token >> 5] |= 1u << (token & 31);
    recipe.tokens.clear();
    stored = {stored_->known().Find(recipe), walk.longest_after, walk.forgot};
  }
  longest_after = std::max(longest_after, stored.longest_after);
  forgot |= stored.forgot;
  own.parts.push_back(stored.mask.get());
  out_.parts.push_back(made_.emplace_back(stored_->known().Find(own)).get());
  return true;
}

// The tokens that `blank` takes and `scan` does not. False if one of those may have left the text
// before it came to the phrase.
bool Walk::FindPhrases(Place place, Cell cell, const Scan& scan, const Scan& blank,
                       bool may_have_left, std::vector<int32_t>& tokens) {
  if (scan.phrase == blank.phrase) return true;
  const Scanner& scanner = automaton_.ScannerOf(cell);
  const ByteSet& after = automaton_.Open(cell.rest).first;
  const bool may_exit = place.node != 0 && scanner.MayEnd(scan);
  automaton_.usage().Spend(1 + place->children / 8);
  for (int32_t child = place->child; child < place->child + place->children; ++child) {
    const uint8_t byte = place.trie->ByteOf(child);
    const bool may_leave = may_have_left || (may_exit && after.Has(byte));
    Scan next = scan, next_blank = blank;
    if (!scanner.Step(next_blank, byte)) continue;
    if (scanner.Step(next, byte)) {
      if (!FindPhrases(place.At(child), cell, next, next_blank, may_leave, tokens)) return false;
    } else if (may_leave) {
      return false;
    } else {
      place.trie->AppendTokensUnder(child, tokens);
    }
  }
  return true;
}

}  // namespace grammar_guard
