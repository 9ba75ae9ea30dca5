// Decodes one escape of a JSON string, a byte at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace grammar_guard {

struct Escape {
  static constexpr int32_t kUnfinished = -1, kInvalid = -2;

  bool IsOpen() const { return length > 0; }

  // The first byte is the backslash. After the last it gives the code point, and is closed again.
  int32_t Read(uint8_t byte) {
    const int32_t code = Decode(byte, ++length);
    if (code != kUnfinished) *this = {};
    return code;
  }

  bool MayBecome(int32_t code) const {
    if (length <= 2) return true;
    const uint32_t astral = code - 0x10000;
    const uint32_t units =
        code < 0x10000 ? uint32_t(code) << 16 : 0xD800DC00 | astral >> 10 << 16 | (astral & 0x3FF);
    const int count = length <= 6 ? length - 2 : length <= 8 ? 4 : length - 4;
    return units >> (32 - 4 * count) == digits;
  }

  // The fewest bytes that finish it.
  int32_t Missing() const {
    if (length <= 1) return length;
    const bool is_pair = length >= 6 || (length >= 4 && digits >> (4 * length - 14) == 0xD8 >> 2);
    return (is_pair ? 12 : 6) - length;
  }

  uint32_t digits = 0;
  int32_t length = 0;

 private:
  // The longest escape is a pair of surrogates: `\ud83d\ude00`.
  int32_t Decode(uint8_t byte, int place) {
    if (place == 1 || place == 7) return byte == '\\' ? kUnfinished : kInvalid;
    if (place == 2 || place == 8) {
      const size_t letter = std::string_view("\"\\/bfnrt").find(byte);
      if (place == 2 && letter != std::string_view::npos) return "\"\\/\b\f\n\r\t"[letter];
      return byte == 'u' ? kUnfinished : kInvalid;
    }
    const size_t digit = std::string_view("0123456789abcdefABCDEF").find(byte);
    if (digit == std::string_view::npos) return kInvalid;
    digits = digits << 4 | (digit < 16 ? digit : digit - 6);
    const bool starts_low_half = (digits & 0xFC) == 0xDC;
    if (place == 4 && starts_low_half) return kInvalid;
    if ((place == 9 && (digits & 0xF) != 0xD) || (place == 10 && !starts_low_half)) return kInvalid;
    if (place == 6 && digits >> 10 != 0xD800 >> 10) return digits;
    return place < 12 ? kUnfinished : 0x10000 + ((digits >> 16 & 0x3FF) << 10 | (digits & 0x3FF));
  }
};

inline std::string ToUtf8(int32_t code) {
  const int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  std::string bytes(1, "\x00\xC0\xE0\xF0"[more] | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) bytes += 0x80 | (code >> 6 * i & 0x3F);
  return bytes;
}

}  // namespace grammar_guard
