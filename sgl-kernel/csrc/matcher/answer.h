#pragma once

#include <cstdint>
#include <vector>

#include "matcher/work_account.h"

namespace grammar_guard {

class AutomatonAnswer;

// The *answer* is the part of a reply that its constraint governs. This is one engine's position in
// it. It knows nothing of thinking or of a request's end ids, which `Matcher` adds.
class Answer {
 public:
  Answer() = default;
  Answer(const Answer&) = delete;
  virtual ~Answer() = default;

  const std::vector<int32_t>& tokens() const { return tokens_; }

  // Changes nothing if the token is illegal.
  bool Accept(int64_t token) {
    if (!Advance(token)) return false;
    tokens_.push_back(token);
    return true;
  }
  void RollBackTo(size_t length) {
    const size_t count = tokens_.size() - length;
    tokens_.resize(length);
    if (count > 0) Retreat(count);
  }

  // It is valid until the next attempt.
  virtual const Mask& NextTokens() = 0;
  virtual bool IsComplete() = 0;
  // Whether it may take a token here that is not valid UTF-8.
  virtual bool MayTakeAnyBytes() = 0;

  virtual AutomatonAnswer* AsAutomaton() { return nullptr; }

  WorkAccount work;

 protected:
  virtual bool Advance(int64_t token) = 0;
  virtual void Retreat(size_t count) = 0;

 private:
  std::vector<int32_t> tokens_;
};

// For a request with no constraint, whose thinking has rules. It is never complete.
class FreeAnswer : public Answer {
 public:
  explicit FreeAnswer(const Store& store) : store_(store) {}

  const Mask& NextTokens() override { return *store_.everything; }
  bool IsComplete() override { return false; }
  bool MayTakeAnyBytes() override { return false; }

 private:
  bool Advance(int64_t token) override { return token >= 0 && token < store_.tokens.size(); }
  void Retreat(size_t) override {}

  const Store& store_;
};

}  // namespace grammar_guard
