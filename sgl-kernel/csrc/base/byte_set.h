#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace grammar_guard {

class ByteSet {
 public:
  static ByteSet Range(int low, int high) {
    ByteSet set;
    for (int i = low >> 6; i <= high >> 6; ++i) {
      const uint64_t all = ~uint64_t{0};
      set.words_[i] = (i == low >> 6 ? all << (low & 63) : all) &
                      (i == high >> 6 ? all >> (63 - (high & 63)) : all);
    }
    return set;
  }
  static ByteSet Of(int byte) { return Range(byte, byte); }
  static ByteSet Of(std::string_view bytes) {
    ByteSet set;
    for (const uint8_t byte : bytes) set.Add(byte);
    return set;
  }

  bool Has(int byte) const { return words_[byte >> 6] >> (byte & 63) & 1; }
  void Add(int byte) { words_[byte >> 6] |= uint64_t{1} << (byte & 63); }
  bool IsEmpty() const { return (words_[0] | words_[1] | words_[2] | words_[3]) == 0; }

  uint64_t Hash() const { return words_[0] + 3 * words_[1] + 5 * words_[2] + 7 * words_[3]; }

  int Count() const {
    int count = 0;
    for (const uint64_t word : words_) count += word ? __builtin_popcountll(word) : 0;
    return count;
  }

  ByteSet operator~() const {
    ByteSet set;
    for (int i = 0; i < 4; ++i) set.words_[i] = ~words_[i];
    return set;
  }
  ByteSet& operator|=(const ByteSet& other) {
    for (int i = 0; i < 4; ++i) words_[i] |= other.words_[i];
    return *this;
  }
  ByteSet& operator&=(const ByteSet& other) {
    for (int i = 0; i < 4; ++i) words_[i] &= other.words_[i];
    return *this;
  }
  friend ByteSet operator|(ByteSet left, const ByteSet& right) { return left |= right; }
  friend ByteSet operator&(ByteSet left, const ByteSet& right) { return left &= right; }
  bool operator==(const ByteSet& other) const {
    return ((*this & ~other) | (other & ~*this)).IsEmpty();
  }

  // The lowest byte that is at least `from`, or 256.
  int Next(int from) const {
    for (int i = from >> 6; i < 4; ++i, from = 0) {
      if (const uint64_t word = words_[i] >> (from & 63) << (from & 63)) {
        return 64 * i + __builtin_ctzll(word);
      }
    }
    return 256;
  }

  struct Iterator {
    const ByteSet* set;
    int byte;
    int operator*() const { return byte; }
    void operator++() { byte = set->Next(byte + 1); }
    bool operator!=(const Iterator& other) const { return byte != other.byte; }
  };
  Iterator begin() const { return {this, Next(0)}; }
  Iterator end() const { return {this, 256}; }

 private:
  std::array<uint64_t, 4> words_{};
};

}  // namespace grammar_guard
