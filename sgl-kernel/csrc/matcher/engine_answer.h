#pragma once

#include <functional>
#include <vector>

#include "matcher/answer.h"

namespace grammar_guard {

// An answer that xgrammar or llguidance matches. The engine deals in text tokens and token
// terminals. This adds the control tokens that stand for their text, as the automaton does.
class EngineAnswer final : public Answer {
 public:
  // `Engine` in grammar_guard_kernel/engine.py has a method for each.
  enum class Call : int32_t { kFill, kAccept, kRollback, kIsComplete };
  struct Engine {
    std::function<bool(Call, int64_t)> call;  // It throws if the engine fails.
    const uint32_t* row;                      // What kFill writes to. It lives as long as `call`.
    std::vector<int32_t> spelled;             // The control tokens that the grammar spells.
    std::vector<int32_t> terminals;           // The control and end ids that it names by id.
  };

  EngineAnswer(Store& store, Engine engine) : store_(store), engine_(std::move(engine)) {}

  const Mask& NextTokens() override;
  bool IsComplete() override;
  bool MayTakeAnyBytes() override { return true; }

 private:
  bool Advance(int64_t token) override;
  void Retreat(size_t count) override;

  // Returns how many tokens the engine took for these bytes: 0 if it refused them.
  size_t Give(std::string_view bytes);
  bool MayStandForItsText(int32_t token);

  Store& store_;
  const Engine engine_;
  std::vector<size_t> given_{0};  // How many tokens the engine holds, after each of the answer's.
  MaskPtr mask_;                  // Until it moves.
};

}  // namespace grammar_guard
