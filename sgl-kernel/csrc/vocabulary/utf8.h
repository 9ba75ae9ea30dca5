#pragma once

#include <cstdint>

namespace grammar_guard {

// Where a text is in its last character. Four first bytes narrow the range of the second.
enum class Utf8 : uint8_t {
  kWhole,
  kOneMissing,
  kTwoMissing,
  kThreeMissing,
  kAfterE0,
  kAfterED,
  kAfterF0,
  kAfterF4,
  kInvalid,
};
constexpr int kValidUtf8States = static_cast<int>(Utf8::kInvalid);

inline Utf8 AfterByte(Utf8 state, uint8_t byte) {
  const auto within = [&](int low, int high, Utf8 next) {
    return byte >= low && byte <= high ? next : Utf8::kInvalid;
  };
  switch (state) {
    case Utf8::kWhole:
      if (byte < 0x80) return Utf8::kWhole;
      if (byte < 0xE0) return within(0xC2, 0xDF, Utf8::kOneMissing);
      if (byte == 0xE0) return Utf8::kAfterE0;
      if (byte == 0xED) return Utf8::kAfterED;
      if (byte < 0xF0) return Utf8::kTwoMissing;
      if (byte == 0xF0) return Utf8::kAfterF0;
      if (byte == 0xF4) return Utf8::kAfterF4;
      return within(0xF1, 0xF3, Utf8::kThreeMissing);
    case Utf8::kOneMissing:
      return within(0x80, 0xBF, Utf8::kWhole);
    case Utf8::kTwoMissing:
      return within(0x80, 0xBF, Utf8::kOneMissing);
    case Utf8::kThreeMissing:
      return within(0x80, 0xBF, Utf8::kTwoMissing);
    case Utf8::kAfterE0:
      return within(0xA0, 0xBF, Utf8::kOneMissing);
    case Utf8::kAfterED:
      return within(0x80, 0x9F, Utf8::kOneMissing);
    case Utf8::kAfterF0:
      return within(0x90, 0xBF, Utf8::kTwoMissing);
    case Utf8::kAfterF4:
      return within(0x80, 0x8F, Utf8::kTwoMissing);
    default:
      return Utf8::kInvalid;
  }
}

}  // namespace grammar_guard
