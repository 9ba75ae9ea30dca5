#include "text/scanner.h"

namespace grammar_guard {

bool Scanner::Step(Scan& scan, uint8_t byte) const {
  if (!is_json || (byte != '\\' && !scan.escape.IsOpen())) {
    if ((is_json && (byte < ' ' || byte == '"')) || !Take(scan, byte)) return false;
    return Utf8(scan.utf8) == Utf8::kWhole || !source || !phrases || HasCharacter(scan);
  }
  if (Utf8(scan.utf8) != Utf8::kWhole || scan.characters == high) return false;
  const int32_t code = scan.escape.Read(byte);
  if (code < 0) return code == Escape::kUnfinished && (!source || HasCharacter(scan));
  const std::string bytes = ToUtf8(code);
  return std::all_of(bytes.begin(), bytes.end(), [&](uint8_t each) { return Take(scan, each); });
}

// A byte of the decoded text.
bool Scanner::Take(Scan& scan, uint8_t byte) const {
  if (Utf8(scan.utf8) == Utf8::kWhole) {
    if (scan.characters == high) return false;
    scan.characters += high >= 0 || scan.characters < low;
  }
  if (Utf8(scan.utf8 = int32_t(AfterByte(Utf8(scan.utf8), byte))) == Utf8::kInvalid) return false;
  if (phrases && (scan.phrase = phrases->Next(scan.phrase, byte)) == Phrases::kFound) return false;
  if (!source) return true;
  scan.source = source->Next(scan.source, byte);
  return scan.source != 0 && source->CharactersAhead(scan.source) >= low - scan.characters;
}

// Whether the source has a way to finish the character that is under way, escaped or not.
bool Scanner::HasCharacter(const Scan& scan, int32_t code) const {
  for (const uint8_t byte : source->BytesAfter(scan.source)) {
    Scan next = scan;
    if (!Take(next, byte)) continue;
    const int payload = byte < 0x80 ? 0x7F : byte < 0xE0 ? 0x3F : byte < 0xF0 ? 0x0F : 0x07;
    const int32_t longer = code << 6 | (byte & payload);
    if (Utf8(next.utf8) == Utf8::kWhole ? scan.escape.MayBecome(longer)
                                        : HasCharacter(next, longer)) {
      return true;
    }
  }
  return false;
}

ByteSet Scanner::FirstBytes(const Scan& scan) const {
  ByteSet bytes;
  for (int byte = 0; byte < 256; ++byte) {
    ForEachStep(scan, byte, [&](const Scan&) { bytes.Add(byte); });
  }
  return bytes;
}

int32_t Scanner::Distance(const Scan& scan) const {
  constexpr int8_t kMissing[kValidUtf8States] = {0, 1, 2, 3, 2, 2, 3, 3};
  const int32_t in_character = kMissing[scan.utf8] + scan.escape.Missing();
  if (kind == Source::kChunks && in_character == 0) {
    return source->Next(scan.source, Substrings::kSeam) == 0;
  }
  return in_character + std::max(low - scan.characters - scan.escape.IsOpen(), 0);
}

}  // namespace grammar_guard
