#include "drafts/guesser.h"

#include <algorithm>
#include <cmath>

#include "drafts/markers.h"
#include "drafts/priors.h"

namespace grammar_guard {
namespace {

using Place = JsonPosition::Place;

constexpr size_t kLongestForcedRun = 96, kLongestCopiedWord = 24, kShortestLandmark = 3;
constexpr int kFewBytes = 3;  // Among more bytes than these, none is worth a guess.
constexpr size_t kFewMarkers = 4;

std::string_view ByteAsText(uint8_t byte) {
  static const std::string all = [] {
    std::string bytes;
    for (int each = 0; each < 256; ++each) bytes += static_cast<char>(each);
    return bytes;
  }();
  return std::string_view(all).substr(byte, 1);
}

// The punctuation that may come next in any JSON.
std::string_view PunctuationAt(const JsonPosition& json) {
  switch (json.place()) {
    case Place::kBeforeKey:
    case Place::kKey:
    case Place::kString:
      return json.is_escaped() ? "" : "\"";
    case Place::kAfterKey:
      return ":";
    case Place::kBeforeValue:
      return "\"{[";
    case Place::kWord:
    case Place::kAfterValue:
      return json.Closer() == ']' ? ",]" : ",}";
    default:
      return "";
  }
}

bool IsInValue(const JsonPosition& json) {
  return json.place() == Place::kKey || json.place() == Place::kString ||
         json.place() == Place::kWord;
}

// The chance that a copied value ends where its source goes on with `rest`.
float ChanceOfEnd(std::string_view rest, bool is_quoted) {
  if (rest[0] == '"' || rest[0] == kCodeStart || IsLineBreak(rest[0])) return 1;
  if (is_quoted || IsInWord(rest[0])) return 0;
  if (IsBlank(rest[0])) return priors::kEndAtBlank;
  return rest.size() > 1 && !IsWhitespace(rest[1]) ? priors::kEndAtInnerMark : priors::kEndAtMark;
}

// A marker's code; or one byte, and the word or number that it begins or that follows it.
std::string_view FirstWord(std::string_view text) {
  if (text[0] == kCodeStart) return text.substr(0, kCodeSize);
  size_t end = 1;
  const bool is_number = IsDigit(text[0]) || (!IsLetter(text[0]) && IsDigit(text[text.size() > 1]));
  while (end < text.size() && (is_number ? IsDigit(text[end]) : IsLetter(text[end]))) ++end;
  return text.substr(0, end);
}

void AddGuess(std::vector<Guess>& guesses, std::string_view text, float chance) {
  for (Guess& guess : guesses) {
    if (guess.text != text) continue;
    guess.chance += chance;
    return;
  }
  guesses.push_back({std::string(text), chance});
}

}  // namespace

Guesser::Guesser(Grammar* grammar, uint64_t key, const History& history, Habits& habits,
                 const Speller& speller)
    : grammar_(grammar),
      automaton_(grammar ? &grammar->automaton() : nullptr),
      key_(key),
      history_(history),
      habits_(habits),
      speller_(speller),
      tokens_(speller.tokens()) {}

void Guesser::Learn(Cursor& cursor, int64_t token) {
  if (tokens_.KindOf(token) == TokenKind::kPadding) return;
  for (const char byte : tokens_.BytesOf(token)) {
    Candidates literals;
    if (cursor.state != kDead) AddLiterals(*automaton_, cursor.state, literals);
    const auto fits = [&](const Candidate& literal) { return literal.text[0] == byte; };
    if (literals.size() > 1 && std::count_if(literals.begin(), literals.end(), fits) == 1) {
      const uint64_t key =
          CountKey(cursor, std::find_if(literals.begin(), literals.end(), fits)->node);
      habits_.counts.Set(key, habits_.counts.Get(key) + 1);
    }
    Step(cursor, byte);
  }
  cursor.follows_marker |= IsMarker(tokens_, token);
}

void Guesser::Pass(Cursor& cursor, int64_t token) {
  const StateId next = cursor.state == kDead ? kDead : grammar_->Advance(cursor.state, token);
  if (tokens_.KindOf(token) != TokenKind::kPadding) {
    for (const char byte : tokens_.BytesOf(token)) Step(cursor, byte);
  }
  cursor.state = next;
  cursor.follows_marker |= IsMarker(tokens_, token);
}

bool Guesser::MayCome(const Cursor& cursor, int64_t token) {
  if (tokens_.KindOf(token) == TokenKind::kEnd) return grammar_->IsComplete(cursor.state);
  return grammar_->Advance(cursor.state, token) != kDead;
}

bool Guesser::IsAtEnd(const Cursor& cursor) {
  if (!automaton_ || !grammar_->IsComplete(cursor.state)) return false;
  return automaton_->Open(cursor.state).first.Next(' ' + 1) == 256;
}

bool Guesser::Take(Cursor& cursor, std::string& guess) {
  for (size_t at = 0; at < guess.size();) {
    if (guess[at] != kCodeStart) {
      Step(cursor, guess[at++]);
      continue;
    }
    const int32_t marker = MarkerAt(tokens_, std::string_view(guess).substr(at));
    if (marker < 0) return false;
    Pass(cursor, marker);
    at += kCodeSize;
  }
  cursor.has_whole_gap = IsWhitespace(guess.back());
  if (!automaton_) return true;
  while (cursor.state != kDead && guess.size() < kLongestForcedRun) {
    const State& state = automaton_->Open(cursor.state);
    if (state.is_accepting || state.reads_tokens || state.first.Count() != 1) break;
    guess += static_cast<char>(state.first.Next(0));
    Step(cursor, guess.back());
  }
  EncodeMarkers(guess);
  const size_t code = guess.rfind(kCodeStart);
  cursor.follows_marker |= code != guess.npos && code + kCodeSize <= guess.size() &&
                           std::all_of(guess.begin() + code + kCodeSize, guess.end(), IsWhitespace);
  return cursor.state != kDead;
}

void Guesser::GuessAt(const Cursor& cursor, std::string_view before, std::vector<Guess>& out) {
  const ByteSet allowed = automaton_ ? automaton_->Open(cursor.state).first : ~ByteSet();
  const float without_marker = automaton_ ? GuessMarkers(cursor, before, out) : 1;
  const float without_whitespace = without_marker * GuessWhitespace(cursor, allowed, out);
  if (without_whitespace == 0) return;

  Candidates candidates;
  const float unknown = WeighCandidates(cursor, allowed, candidates);
  // The history's weights compete with 1, which stands for the candidates and the unknown together.
  std::vector<Guess> copies;
  const float ending = unknown > 0 ? WeighHistory(cursor, before, copies) : 0;
  if (unknown > 0 && automaton_) WeighNumbers(cursor, before, unknown, copies);
  float total = 1 + ending;
  for (const Guess& copy : copies) total += copy.chance;
  const float scale = without_whitespace / total;
  for (const Guess& copy : copies) AddGuess(out, copy.text, scale * copy.chance);
  for (const Candidate& candidate : candidates) {
    std::string text;
    const bool closes = cursor.json.IsAfterItem() && candidate.text[0] == cursor.json.Closer();
    if (closes && allowed.Has(' ')) cursor.json.Finish(cursor.json.GapBeforeCloser(), text);
    EncodeMarkers(text += candidate.text);
    AddGuess(out, text, scale * candidate.weight * (1 + ending / (1 - unknown)));
  }
}

void Guesser::Step(Cursor& cursor, uint8_t byte) {
  cursor.json.Step(byte);
  cursor.has_whole_gap = false;
  cursor.follows_marker &= IsWhitespace(byte);
  if (cursor.state == kDead) return;
  cursor.state = automaton_->Step(cursor.state, byte);
  const Cell top = automaton_->CellOf(cursor.state);
  if (top.frame == Frame::kText &&
      automaton_->table().TextOf(top.node).size() >= kShortestLandmark) {
    cursor.landmark = top.node;
  }
}

bool Guesser::Allows(const Cursor& cursor, std::string_view text) {
  if (text.empty() || text[0] != kCodeStart) {
    return !automaton_ || automaton_->Step(cursor.state, text) != kDead;
  }
  const int32_t marker = MarkerAt(tokens_, text);
  return marker >= 0 && (!grammar_ || grammar_->Advance(cursor.state, marker) != kDead);
}

uint64_t Guesser::CountKey(const Cursor& cursor, NodeId literal) const {
  return Mix(Mix(Mix(key_, cursor.landmark), cursor.json.depth()), literal);
}

// For text from the grammar, which a model writes with its markers.
void Guesser::EncodeMarkers(std::string& text) const {
  for (size_t at = 0; at < text.size(); at += text[at] == kCodeStart ? kCodeSize : 1) {
    const std::string_view rest = std::string_view(text).substr(at);
    int32_t marker = rest[0] == '<' || rest[0] == '[' ? speller_.AddedMarkerAt(rest) : -1;
    for (size_t i = 0; grammar_ && i < grammar_->spelled().size(); ++i) {
      const std::string_view bytes = tokens_.BytesOf(grammar_->spelled()[i]);
      if (rest.substr(0, bytes.size()) == bytes) marker = grammar_->spelled()[i];
    }
    if (marker >= 0) text.replace(at, tokens_.BytesOf(marker).size(), CodeOf(marker));
  }
}

// Guesses the markers that no literal holds: those that the grammar asks for by id, and those that
// would start a call in open text. Returns the chance that is left for other guesses.
float Guesser::GuessMarkers(const Cursor& cursor, std::string_view before,
                            std::vector<Guess>& out) {
  const State& state = automaton_->Open(cursor.state);
  std::vector<Guess> found;
  const auto add = [&](std::string gap, int32_t marker) {
    const StateId from = automaton_->Step(cursor.state, gap);
    const StateId next = from == kDead ? kDead : grammar_->Advance(from, marker);
    const bool matters = next != kDead && next != from && IsMarker(tokens_, marker);
    if (matters) AddGuess(found, gap + CodeOf(marker), 0);
  };
  for (const StateId thread : state) {
    if (!state.reads_tokens || automaton_->CellOf(thread).frame != Frame::kTokens) continue;
    const Table& table = automaton_->table();
    const TokenSet& set = table.token_sets[table.nodes[automaton_->CellOf(thread).node].index];
    if (set.all_text || set.ids.size() > kFewMarkers) continue;
    for (const int32_t id : set.ids) add("", id);
  }
  const bool is_open_text = state.first.Count() > 64 && cursor.json.place() == Place::kOutside;
  float chance = state.first.IsEmpty() ? 1 : is_open_text ? priors::kMarkerInText : priors::kMarker;
  if (is_open_text && cursor.follows_marker) {
    chance = priors::kCallAfterMarker;
    for (const auto* markers : {&grammar_->spelled(), &history_.markers()}) {
      for (size_t i = 0; i < std::min(markers->size(), History::kMostMarkers); ++i) {
        add("", (*markers)[i]);
        if (!before.empty() && !IsWhitespace(before.back())) add("\n", (*markers)[i]);
      }
    }
  }
  for (const Guess& guess : found) AddGuess(out, guess.text, chance / found.size());
  return found.empty() ? 1 : 1 - chance;
}

// Returns the chance that is left for guesses that do not begin with whitespace.
float Guesser::GuessWhitespace(const Cursor& cursor, const ByteSet& allowed,
                               std::vector<Guess>& out) {
  const JsonPosition& json = cursor.json;
  if (!json.IsBeforeItem() || cursor.has_whole_gap) return 1;
  float left = 1;
  if (std::string none;
      json.HasJustOpened() && allowed.Has(json.Closer()) && json.Finish({}, none)) {
    AddGuess(out, ByteAsText(json.Closer()), priors::kEmptyContainer);
    left -= priors::kEmptyContainer;
  }
  if (!allowed.Has(' ')) return left;
  JsonPosition::LikelyGaps gaps;
  json.GapsBeforeItem(gaps);
  std::vector<Guess> rests;
  float total = 0, none = 0;
  for (const auto& [gap, chance] : gaps) {
    std::string rest;
    if (!json.Finish(gap, rest) || !Allows(cursor, rest)) continue;
    total += chance;
    if (rest.empty()) {
      none += chance;
    } else {
      AddGuess(rests, rest, chance);
    }
  }
  for (const Guess& rest : rests) AddGuess(out, rest.text, left * rest.chance / total);
  return rests.empty() ? left : left * none / total;
}

// Gives each candidate its chance, and returns the chance of anything else.
float Guesser::WeighCandidates(const Cursor& cursor, ByteSet allowed, Candidates& candidates) {
  const JsonPosition& json = cursor.json;
  const bool is_text = json.place() == Place::kOutside || json.place() == Place::kKey ||
                       json.place() == Place::kString;
  if (automaton_) AddLiterals(*automaton_, cursor.state, candidates);
  for (const Candidate& literal : candidates) allowed &= ~ByteSet::Of(uint8_t(literal.text[0]));
  const auto add_byte = [&](uint8_t byte) {
    if (allowed.Has(byte)) candidates.Add({ByteAsText(byte), kNoNode, 0, false, 0});
    allowed &= ~ByteSet::Of(byte);
  };
  for (const char byte : PunctuationAt(json)) add_byte(byte);
  if (!is_text) allowed &= ~(ByteSet::Range(0, ' ') | ByteSet::Of(json.Closer()));
  if (allowed.Count() <= kFewBytes) {
    for (const int byte : ByteSet(allowed)) add_byte(byte);
  }
  const bool is_between =
      !is_text && json.place() != Place::kBeforeValue && json.place() != Place::kWord;
  const float unknown = allowed.IsEmpty() || is_between ? 0 : 1;

  const bool are_keys = json.place() == Place::kBeforeKey || json.place() == Place::kKey;
  const std::string_view punctuation = PunctuationAt(json);
  float by_order = 1, total = unknown, counted = 0;
  for (Candidate& candidate : candidates) {
    if (candidate.text.size() == 1 && punctuation.find(candidate.text[0]) != punctuation.npos) {
      candidate.weight = PunctuationWeight(cursor, candidate.text[0]);
    } else if (json.HasJustOpened() && candidate.text[0] == json.Closer()) {
      candidate.weight = priors::kCloserAfterWhitespace;
    } else {
      candidate.weight = candidate.text == "null"
                             ? priors::kNull
                             : by_order + (candidate.is_needed ? priors::kRequired : 0);
      by_order *= are_keys ? priors::kNextKey : priors::kNextValue;
    }
    total += candidate.weight;
    if (candidate.node != kNoNode) counted += habits_.counts.Get(CountKey(cursor, candidate.node));
  }
  if (total == 0) return 0;
  const float trust = priors::kWorthInReplies;
  for (Candidate& candidate : candidates) {
    const float count =
        candidate.node == kNoNode ? 0 : habits_.counts.Get(CountKey(cursor, candidate.node));
    candidate.weight = (count + trust * candidate.weight / total) / (counted + trust);
  }
  return trust * unknown / total / (counted + trust);
}

// Against 1 for the first literal, and 1 for all that is unknown.
float Guesser::PunctuationWeight(const Cursor& cursor, char byte) {
  const JsonPosition& json = cursor.json;
  if (json.place() == Place::kKey || json.place() == Place::kString) {
    return json.length() == 0 ? priors::kEmptyString : priors::kEndOfString;
  }
  if (!json.IsAfterItem()) return 1;
  float more = priors::kAnotherElement;
  if (json.Closer() == '}') {
    Candidates keys;
    const StateId next =
        automaton_ ? automaton_->Step(cursor.state, std::string_view(", ")) : kDead;
    if (next != kDead) AddLiterals(*automaton_, next, keys);
    const bool is_declared =
        std::any_of(keys.begin(), keys.end(), [](auto& key) { return key.text.size() > 1; });
    more = is_declared ? priors::kAnotherDeclaredKey : priors::kAnotherFreeKey;
  }
  return byte == ',' ? more : 1 - more;
}

// Small and round numbers are the commonest.
void Guesser::WeighNumbers(const Cursor& cursor, std::string_view before, float unknown,
                           std::vector<Guess>& out) {
  const auto add = [&](std::string_view text, float weight) {
    if (Allows(cursor, text)) AddGuess(out, text, unknown * weight);
  };
  const Place place = cursor.json.place();
  if (place == Place::kWord && IsDigit(before.back())) {
    add(".", priors::kFraction);
  } else if (place == Place::kWord && before.back() == '.') {
    for (const char* digit : {"0", "5"}) add(digit, priors::kRoundFraction);
  } else if (place == Place::kBeforeValue) {
    for (const char* number : {"0", "1", "2", "10"}) add(number, priors::kSmallNumber);
  }
}

// Weighs what followed the same text before. Returns the weight of the value's ending here.
float Guesser::WeighHistory(const Cursor& cursor, std::string_view before,
                            std::vector<Guess>& out) {
  const JsonPosition& json = cursor.json;
  const std::string_view text = history_.text();
  History::Matches matches;
  history_.Find(before, matches);
  float ending = 0;
  for (const auto [end, length, shape] : matches) {
    // After digits that differ, the mark that follows is likelier to be the same than a word is.
    const float shared =
        length + (shape - length) * (IsDigit(text[end]) ? priors::kOtherDigits : 1);
    float weight = priors::kMatch * shared * std::sqrt(shared);
    // All of the value so far stands there, from the start of a word: it is being copied.
    const uint32_t own = json.length();
    if (IsInValue(json) && own > 0 && length >= own &&
        (end == own || !IsInWord(text[end - own - 1]))) {
      weight += priors::kCopy * own;
    }
    const std::string_view rest = text.substr(end, kLongestCopiedWord);
    const bool is_by_shape = shape > length && !IsInWord(rest[0]) && rest[0] != kCodeStart;
    const std::string_view word = is_by_shape ? rest.substr(0, 1) : FirstWord(rest);
    if (json.IsBeforeItem() && IsWhitespace(word[0])) continue;
    const bool is_quoted = json.place() != Place::kWord && shape > own;
    const bool goes_on = Allows(cursor, word);
    float ends =
        IsInValue(json) && own > 0 && !json.is_escaped() ? ChanceOfEnd(rest, is_quoted) : 0;
    if (ends > 0 && (!goes_on || (json.place() == Place::kWord && rest[0] != '.'))) ends = 1;
    ending += weight * ends;
    if (goes_on && ends < 1) AddGuess(out, word, weight * (1 - ends));
  }
  return ending;
}

}  // namespace grammar_guard
