// Classes of bytes, as most tokenizers see them.
#pragma once

#include <cstdint>
#include <string_view>

namespace grammar_guard {

// Every byte of a character outside ASCII counts as a letter.
inline bool IsLetter(uint8_t byte) {
  return (byte >= 0x80 && byte != 0xFF) || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}
inline bool IsDigit(uint8_t byte) { return byte >= '0' && byte <= '9'; }
inline bool IsInWord(uint8_t byte) { return IsLetter(byte) || IsDigit(byte); }
inline bool IsBlank(uint8_t byte) { return byte == ' ' || byte == '\t'; }
inline bool IsLineBreak(uint8_t byte) { return byte == '\n' || byte == '\r'; }
inline bool IsWhitespace(uint8_t byte) { return IsBlank(byte) || IsLineBreak(byte); }
inline bool IsPunctuation(uint8_t byte) { return !IsInWord(byte) && !IsWhitespace(byte); }

}  // namespace grammar_guard
