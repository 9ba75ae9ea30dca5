// One request's position in its reply. Every rule about its next token is applied here, whichever
// engine matches its constraint:
//
//   [thinking] answer [end id]
//
// matcher.cc takes tokens, and next_tokens.cc builds masks.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "matcher/answer.h"
#include "matcher/bad_words.h"
#include "matcher/thinking.h"

namespace grammar_guard {

// The ids that end a reply. They do so only where its answer is complete.
struct EndRules {
  std::vector<int32_t> ids;
  // Those that may also be wanted as text, which they are until the reply may end.
  std::vector<int32_t> textual;
  // Those that the grammar spells, as `<|call|>` ends a gpt-oss tool call. Where its text would
  // complete the answer, such an id is that text and the end at once.
  std::vector<int32_t> spelled;
  // Whether a textual id stays in the reply (`no_stop_trim`), which must be complete with it.
  bool keeps_textual = false;
  // It is ignored once no other token is allowed.
  int64_t min_tokens = 0;
};

// Its methods are called with the store's lock held. Those that match are called inside `Attempt`.
class Matcher {
 public:
  Matcher(std::shared_ptr<Store> store, std::unique_ptr<Answer> answer);

  // Opening a reply takes these steps, each optional: tokens that begin the answer; `ThinkFirst`
  // and `Forbid`; tokens that begin the reply; and `Start`, from which on tokens are counted and
  // may end it.
  void ThinkFirst(ThinkingRules rules);
  void Forbid(std::shared_ptr<const BadWords> words) { bad_words_ = std::move(words); }
  void Start(EndRules rules);
  // Narrows the masks so that the reply is complete within this many more tokens.
  void SetBudget(int64_t tokens);

  // Runs `body()` with at most `work` to spend. Returns false if that ran out, in which case what
  // it found is stored, the tokens that it accepted are taken back, and another attempt gets
  // further. Throws TooMuchWork once the attempts for one token pass the request's own limit.
  template <typename Body>
  bool Attempt(int64_t work, Body body) {
    const int64_t own_limit = account().Begin(*store_, work);
    const size_t before = length();
    try {
      body();
    } catch (const TooMuchWork&) {
      Rollback(length() - std::min(before, length()));
      if (!account().Fail(*store_, own_limit)) throw;
      return false;
    }
    account().Succeed(*store_);
    return true;
  }
  WorkAccount& account() { return answer_->work; }

  enum class Outcome : uint8_t { kRejected, kTaken, kEnded, kEndedAsText };
  // Changes nothing if the token is rejected. It does not look at budgets or at excluded tokens.
  Outcome Accept(int64_t token);
  void Rollback(size_t count);
  size_t length() const { return states_.size() - 1; }

  // It is valid until the next attempt.
  const Mask& NextTokens();
  bool IsComplete() { return IsComplete(now()); }
  // The answer's bytes, if the first `length` tokens followed by `extra` are a complete reply.
  std::optional<std::string> AnswerAt(size_t length, const std::vector<int64_t>& extra);
  // The same bytes after the first `length` tokens, complete or not.
  std::string AnswerSoFar(size_t length) const;

  // The tokens that its shortest ending takes. Its grammar has to be loaded for closing.
  int64_t Need();
  // Whether the budget removed a token from one of the first `count` masks.
  bool WasNarrowed(size_t count);

  // Null unless the automaton alone decides the next token.
  AutomatonAnswer* AnsweringAutomaton();

  // For the batch calls.
  bool may_wait = false;
  bool is_set_aside = false;  // It has failed or has to wait, so they leave it alone.

 private:
  using Phase = ThinkingRules::Start;

  // After one token.
  struct State {
    int32_t token = -1;
    Outcome outcome = Outcome::kTaken;
    Utf8 utf8 = Utf8::kWhole;
    bool was_narrowed = false;  // By this token's mask or an earlier one.
    bool is_block_empty = false;
    Phase phase = Phase::kAnswer;
    int32_t partial = 0;
    int32_t thought = -1;  // Tokens of thinking, or -1 if it has not begun.
    int32_t answer_length = 0;
    BadWords::Progress words;
  };
  struct Allowed {
    const Mask* mask;  // Without end ids.
    bool may_end = false;
    bool is_narrowed = false;  // By the budget.
  };
  static constexpr int64_t kNoBudget = INT64_MAX;

  const State& now() const { return states_.back(); }
  bool HasEnded() const { return now().outcome != Outcome::kTaken; }
  bool ThinksFreely() const { return now().phase == Phase::kThinking && !thinking_.is_in_grammar; }
  bool ThinksInGrammar() const {
    return now().phase == Phase::kThinking && thinking_.is_in_grammar;
  }
  bool IsComplete(const State& state);
  bool IsLongEnough() const { return static_cast<int64_t>(length()) >= ends_.min_tokens; }
  int64_t TokensLeft() const { return budget_ - static_cast<int64_t>(length()); }

  // matcher.cc. These move `next` and the answer on, and may leave both spoiled if they fail.
  Outcome Decide(State& next, int64_t token);
  bool Take(State& next, int64_t token);
  bool Think(State& next, int32_t token);
  bool StartsCall(State& next, int32_t token);
  bool Give(State& next, int64_t token);
  bool GiveText(State& next, std::string_view text);
  bool GiveAnswerStart(State& next, int32_t token, const std::string& text);
  bool ClosesAsText(State& next, int32_t end_id);
  bool MayReopen();
  // Returns what `body(state)` does, and takes back what it gave to the answer.
  template <typename Body>
  auto Probe(Body body) {
    State next = now();
    const auto result = body(next);
    answer_->RollBackTo(now().answer_length);
    return result;
  }
  AutomatonAnswer& ClosingAnswer();

  // next_tokens.cc
  Allowed AllowedNow();
  Allowed InAnswer();
  Allowed AroundAnswer();
  Allowed InThinking();
  Allowed InThinkingOfGrammar();
  const Mask& ValidUtf8(const Mask& mask);
  bool MayThinkMore() const;
  bool HasOpening() const;
  int32_t NextEndOfThinking() const;
  int64_t AnswerNeed();

  const std::shared_ptr<Store> store_;
  const std::unique_ptr<Answer> answer_;
  std::vector<State> states_{1};
  ThinkingRules thinking_;
  std::shared_ptr<const BadWords> bad_words_;
  EndRules ends_;
  std::vector<int32_t> offered_ends_;
  int64_t budget_ = kNoBudget;

  // By partial and length of the answer: each of `IntoAnswer`'s tokens, and the tokens that the
  // answer needs after it. That is kNever for one that it rejects, and 0 without a budget.
  std::map<std::pair<int32_t, int32_t>, std::vector<std::pair<int32_t, int64_t>>> into_answer_;
  std::vector<int32_t> removed_;
  struct {
    MaskPtr whole, valid;
    Utf8 utf8;
  } last_utf8_{};
};

}  // namespace grammar_guard
