#include "matcher/grammar.h"

#include "automaton/copier.h"
#include "base/check.h"
#include "matcher/automaton_answer.h"
#include "vocabulary/named_tokens.h"

namespace grammar_guard {
namespace {

// In a frame, it stands for `Position::banked`. It is far above any count that is really banked.
constexpr int32_t kBankedBeside = 5 * (kFar / 2);

// A wall stands for each token that is not text, and for whatever is not valid UTF-8.
std::string QuotableText(const Tokens& tokens, const std::vector<int64_t>& prompt) {
  std::string text;
  size_t whole = 0;
  Utf8 utf8 = Utf8::kWhole;
  for (const int64_t token : prompt) {
    const bool is_text = tokens.KindOf(token) == TokenKind::kText;
    for (const uint8_t byte : is_text ? tokens.BytesOf(token) : "\xFF") {
      if ((utf8 = AfterByte(utf8, byte)) == Utf8::kInvalid) {
        text.resize(whole++);
        text += Substrings::kWall;
        utf8 = AfterByte(Utf8::kWhole, byte);
      }
      if (utf8 == Utf8::kInvalid) {
        utf8 = Utf8::kWhole;
      } else {
        text += byte;
      }
      if (utf8 == Utf8::kWhole) whole = text.size();
    }
    Check(text.size() <= limits::kLongestQuoted, "the prompt is too long to quote from");
  }
  return text.substr(0, whole);
}

}  // namespace

Grammar::Grammar(std::shared_ptr<Store> store, std::string_view table, std::vector<int32_t> spelled,
                 bool closes, const std::vector<int64_t>* prompt)
    : store_(std::move(store)),
      table_(prompt ? Table::Load(table, true, QuotableText(store_->tokens, *prompt))
                    : Table::Load(table)),
      spelled_(std::move(spelled)),
      closes_(closes) {
  const Tokens& tokens = store_->tokens;
  for (const int32_t token : spelled_) {
    Check(tokens.KindOf(token) == TokenKind::kControl && !tokens.BytesOf(token).empty(),
          "a spelled token is not a control token");
  }
  for (const TokenSet& set : table_.token_sets) {
    Check(set.ids.empty() || (set.ids.front() >= 0 && set.ids.back() < tokens.size()),
          "a token terminal is outside the vocabulary");
  }
  Check(!prompt || table_.nodes[table_.root].shortest != kNever,
        "the prompt has no stretch of text that is long enough to quote");
  if (closes) MeasureForClosing();
}

Grammar::States::States(Grammar& grammar)
    : meter(grammar.store_->usage),
      automaton(grammar.table_, meter, &grammar.store_->lexemes, grammar.closes_),
      completions(automaton, grammar.store_->tokens.trie(), meter) {
  meter.Add(sizeof(States));
}

Grammar::States& Grammar::Revive() {
  live_ = std::make_unique<States>(*this);
  store_->Track(weak_from_this());
  return *live_;
}

void Grammar::Compact() {
  const std::unique_ptr<States> old = std::move(live_);
  try {
    if (old && IsRunning()) {
      StateCopier copier(old->automaton, automaton());
      for (AutomatonAnswer* answer : answers_) answer->MoveTo(copier);
    }
  } catch (const std::exception&) {  // Out of memory, say. They can still replay their tokens.
    live_.reset();
    for (AutomatonAnswer* answer : answers_) answer->ForgetPositions();
  }
  kept_bytes = StateBytes();
}

Position Grammar::Advance(Position position, int64_t token, int64_t length) {
  Automaton& own = automaton();
  StateId next = Advance(position.state, token);
  Cell top = own.CellOf(next);
  const bool meets_cap = own.Deadline(next) <= length + 1;
  if (position.banked > 0 && next != kDead) {
    if (meets_cap || top.frame != Frame::kLexeme || top.lexeme.banked <= kFar) {
      Cell before = own.CellOf(position.state);  // The count may be needed in any stack now.
      before.lexeme.banked = position.banked;
      return Advance(Position{own.Intern(before)}, token, length);
    }
    top.lexeme.banked += position.banked - kBankedBeside;
  } else {
    if (meets_cap) top = own.CellOf(next = WithCaps(position.state, token, length, next));
    if (top.frame != Frame::kLexeme || top.lexeme.banked == 0) return {next};
  }
  const bool is_far = top.lexeme.banked > store_->tokens.longest();
  const int32_t banked = is_far ? std::exchange(top.lexeme.banked, kBankedBeside) : 0;
  return {own.Intern(top), banked};
}

// `next` is the state after the token, with no regard for caps.
StateId Grammar::WithCaps(StateId state, int64_t token, int64_t length, StateId next) {
  Automaton& own = automaton();
  if (own.Deadline(next) == Cell::Cap::kNotSet && own.Open(state).reads_tokens) {
    next = own.StartCaps(next, length);
  } else if (own.Deadline(next) == Cell::Cap::kNotSet) {
    const std::string_view bytes = store_->tokens.BytesOf(token);
    const StateId begun = own.StartCaps(own.Step(state, bytes.substr(0, 1)), length);
    next = own.StartCaps(own.Step(begun, bytes.substr(1)), length + 1);
  }
  return own.EnforceCaps(next, length + 1);
}

StateId Grammar::Advance(StateId state, int64_t token) {
  const TokenKind kind = store_->tokens.KindOf(token);
  if (kind != TokenKind::kText && kind != TokenKind::kControl) return kDead;
  Automaton& own = automaton();
  StateId next = kDead;
  if (kind == TokenKind::kText) {
    next = own.Step(state, store_->tokens.BytesOf(token));
  } else if (std::count(spelled_.begin(), spelled_.end(), token)) {
    next = AfterSpelling(state, token);
  }
  if (table_.token_sets.empty()) return next;
  for (const StateId thread : own.Open(state)) {
    const Cell cell = own.CellOf(thread);
    if (cell.frame == Frame::kTokens && Takes(cell.node, token)) next = own.Union(next, cell.rest);
  }
  return next;
}

bool Grammar::IsComplete(StateId id) {
  Automaton& own = automaton();
  const State& state = own.Open(id);
  if (state.is_accepting || !state.reads_tokens) return state.is_accepting;
  const auto is_end = [&](int32_t token) {
    return store_->tokens.KindOf(token) == TokenKind::kEnd;
  };
  return std::any_of(state.begin(), state.end(), [&](StateId thread) {
    const Cell cell = own.CellOf(thread);
    if (cell.frame != Frame::kTokens || !own.Open(cell.rest).is_accepting) return false;
    const std::vector<int32_t>& ids = table_.token_sets[table_.nodes[cell.node].index].ids;
    return std::any_of(ids.begin(), ids.end(), is_end);
  });
}

bool Grammar::Takes(NodeId terminal, int32_t token) const {
  const TokenSet& set = table_.token_sets[table_.nodes[terminal].index];
  return std::binary_search(set.ids.begin(), set.ids.end(), token) !=
         (set.all_text && store_->tokens.KindOf(token) == TokenKind::kText);
}

StateId Grammar::AfterSpelling(StateId state, int32_t token) {
  Automaton& own = automaton();
  const std::string_view text = store_->tokens.BytesOf(token);
  const auto takes = [&](std::string_view bytes) { return own.Step(state, bytes) != kDead; };
  return MayStandForItsText(text, takes) ? own.Step(state, text) : kDead;
}

const Mask& Grammar::MaskAt(StateId id) {
  States& live = Live();
  State& state = live.automaton.Open(id);
  if (state.mask) return *state.mask;
  MaskPtr mask;
  const bool has_caps = live.automaton.Deadline(id) != Automaton::kNoDeadline;
  if (const StateId shared = has_caps ? live.automaton.WithoutDeadlines(id) : id; shared != id) {
    mask = MaskAt(shared).shared_from_this();
    state.longest_after = live.automaton.Open(shared).longest_after;
  } else if (const StateId forgotten = live.automaton.Forget(id); forgotten != id) {
    mask = WithoutRepeats(id, MaskAt(forgotten).shared_from_this());
    state.longest_after = live.automaton.Open(forgotten).longest_after;
  } else {
    MaskRecipe& recipe = store_->scratch;
    recipe.Clear();
    LexemeMasks* stored = store_->keeps_masks ? &store_->lexeme_masks : nullptr;
    Walk walk(live.automaton, store_->tokens, recipe, stored);
    walk.scan_masks = stored ? &live.scan_masks : nullptr;
    walk.OverVocabulary(id);
    const auto measure = [&](StateId next) {
      walk.longest_after = std::max(walk.longest_after, live.automaton.Distance(next));
      return true;
    };
    AddOtherTokens(id, measure, recipe);
    state.longest_after = walk.longest_after;
    mask = store_->known.Find(recipe);
    if (walk.forgot) mask = WithoutRepeats(id, std::move(mask));
  }
  if (!store_->keeps_masks) return store_->Borrow(std::move(mask));
  if (live.masks.size() == live.masks.capacity()) live.meter.Add(16 * live.masks.size());
  return *(state.mask = live.masks.emplace_back(std::move(mask)).get());
}

// Spelled control tokens, and token terminals.
void Grammar::AddOtherTokens(StateId id, const std::function<bool(StateId)>& filter,
                             MaskRecipe& out) {
  Automaton& own = automaton();
  for (const int32_t token : spelled_) {
    const StateId next = AfterSpelling(id, token);
    if (next != kDead && filter(next)) out.tokens.push_back(token);
  }
  if (!own.Open(id).reads_tokens) return;
  for (const StateId thread : own.Open(id)) {
    const Cell cell = own.CellOf(thread);
    if (cell.frame == Frame::kTokens && filter(cell.rest)) {
      out.parts.push_back(MaskOfTerminal(cell.node));
    }
  }
}

const Mask* Grammar::MaskOfTerminal(NodeId terminal) {
  const int32_t index = table_.nodes[terminal].index;
  MaskPtr& mask = Live().token_sets[index];
  if (mask) return mask.get();
  const Tokens& tokens = store_->tokens;
  const TokenSet& set = table_.token_sets[index];
  MaskRecipe recipe;
  recipe.bits = set.all_text ? tokens.text_bits() : std::vector<uint32_t>(tokens.words());
  for (const int32_t token : set.ids) {
    const TokenKind kind = tokens.KindOf(token);
    if (kind != TokenKind::kText && kind != TokenKind::kControl) continue;
    recipe.bits[token >> 5] &= ~(1u << (token & 31));
    recipe.bits[token >> 5] |= uint32_t{Takes(terminal, token)} << (token & 31);
  }
  return (mask = store_->known.Find(recipe)).get();
}

// A walk forgets the unique strings that it passes, so it misses a token that ends one and then
// begins the same one again.
MaskPtr Grammar::WithoutRepeats(StateId state, MaskPtr mask) {
  const std::vector<int32_t>& spanning = store_->tokens.spanning(table_.has_unique_items);
  if (spanning.empty()) return mask;
  Automaton& own = automaton();
  const std::optional<int> first = own.FirstByteOfValue(state);
  if (!first) return mask;
  const char again[] = {'"', static_cast<char>(*first), 0};
  MaskRecipe recipe;
  for (const int32_t token : spanning) {
    const std::string_view bytes = store_->tokens.BytesOf(token);
    const bool may_repeat = *first < 0 || *first == '\\' || bytes.find(again) != bytes.npos ||
                            bytes.find("\"\\") != bytes.npos;
    if (may_repeat && own.Open(state).first.Has(static_cast<uint8_t>(bytes[0])) &&
        mask->Has(token) && Advance(state, token) == kDead) {
      recipe.removed.push_back(token);
    }
  }
  if (recipe.removed.empty()) return mask;
  recipe.parts.push_back(mask.get());
  return store_->known.Find(recipe);
}

}  // namespace grammar_guard
