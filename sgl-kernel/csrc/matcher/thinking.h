// Where a model's thinking ends: after its end marker, or before the marker that starts a tool
// call.
//
// As for a reasoning parser, it is the text that counts. A marker may be spelt in many ways, and
// may end inside a token. A *partial* is the start of a marker with which the text so far ends.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "matcher/store.h"

namespace grammar_guard {

// What all requests to one model share. It never changes.
class ThinkingMarkers {
 public:
  // `tool_start_ids` may be empty. `banned` are the tokens that thinking may not hold where a
  // constraint follows it.
  ThinkingMarkers(Store& store, std::vector<int32_t> end_ids,
                  const std::vector<int32_t>& tool_start_ids, const std::vector<int32_t>& banned);

  const std::vector<int32_t>& end_ids() const { return end_ids_; }
  const Mask& free_text() const { return *free_text_; }

  // Partials are numbered, and 0 is the empty one.
  struct Step {
    int32_t partial = 0;
    // Set if the token ends the thinking: the text with which the answer then starts. Whitespace
    // between the end marker and the end of its token is no part of it.
    std::optional<std::string> answer_start;
  };
  Step After(int32_t partial, int32_t token) const;
  // The tokens that end the thinking and also start the answer.
  const std::vector<int32_t>& IntoAnswer(int32_t partial) const { return into_answer_[partial]; }

  // Some tokenizers do not give the text of their control tokens. Those get bytes that no text has.
  std::string TextOf(int32_t token) const;

 private:
  const Tokens& tokens_;
  const std::vector<int32_t> end_ids_;
  std::string end_, tool_start_;
  ByteSet first_bytes_;                // Of the markers.
  std::vector<std::string> partials_;  // From short to long.
  std::vector<std::vector<int32_t>> into_answer_;
  MaskPtr free_text_;
};

// One request's thinking, as SGLang's `ReasonerGrammarObject` defines it.
struct ThinkingRules {
  enum class Start : int32_t { kAnswer, kThinking, kEither };

  std::shared_ptr<const ThinkingMarkers> markers;  // Null for a model that does not think.
  Start start = Start::kAnswer;
  int32_t opener = -1;    // With kEither, the first token starts the thinking if it is this one.
  int32_t reopener = -1;  // It starts another block of thinking after the first has ended.
  int64_t max_tokens = -1;
  std::vector<int32_t> excluded;
  bool forbids_empty_block = false;
  // The grammar describes the thinking too, so the rules above only narrow its masks. If there are
  // `openings`, they apply only to a reply that starts with one of those.
  bool is_in_grammar = false;
  std::vector<std::string> openings;
  // Texts that end the thinking if the answer can start with them, and are otherwise thinking
  // themselves. They have the same first byte.
  std::vector<std::string> call_starts;
  // Whether the reply may end in its thinking, where an empty answer would be complete.
  bool may_end = false;
};

}  // namespace grammar_guard
