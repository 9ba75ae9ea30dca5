// The bytes of a vocabulary's tokens.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "grammar.h"

namespace grammar_guard {

class Tokens {
 public:
  // `bytes` is every token's, end to end. Throws ValueError if the three do not agree.
  Tokens(std::string bytes, const std::vector<int32_t>& lengths, std::vector<uint8_t> is_text);

  int64_t size() const { return is_text_.size(); }
  int64_t words() const { return (size() + 31) / 32; }
  bool IsText(int64_t token) const { return token >= 0 && token < size() && is_text_[token]; }
  std::string_view operator[](int64_t token) const {
    return {bytes_.data() + starts_[token], starts_[token + 1] - starts_[token]};
  }

  // How far a token can run before it meets a byte outside the alphabet: with Llama 3's, three
  // bytes for digits and 128 for whitespace. Adds the cost of finding out to `work`.
  int32_t Reach(const ByteSet& alphabet, int64_t& work);

 private:
  std::string bytes_;
  std::vector<uint32_t> starts_;
  std::vector<uint8_t> is_text_;
  std::array<std::vector<int32_t>, 256> longest_first_;  // By first byte.
  std::unordered_map<ByteSet, int32_t> reaches_;
};

}  // namespace grammar_guard
