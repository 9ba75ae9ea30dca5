// Text whose rules would take far too many nodes as a grammar: it has none of many phrases, or it
// is a stretch of a long *source*. A *scan* is a place in such a text. It is a few numbers, so a
// walk of the vocabulary can follow it without making a state for each byte.
#pragma once

#include <memory>
#include <string>

#include "base/byte_set.h"
#include "text/escape.h"
#include "text/phrases.h"
#include "text/substrings.h"
#include "vocabulary/utf8.h"

namespace grammar_guard {

struct Scan {
  int32_t source = 0, phrase = 0;  // States of the two automata.
  int32_t characters = 0;          // Those begun, for as long as a bound depends on it.
  int32_t utf8 = int32_t(Utf8::kWhole);
  Escape escape;
};

class Scanner {
 public:
  // kChunks: a stretch begins and ends at a seam. kPrompt: any text, until a prompt is given.
  enum class Source : int32_t { kNone, kPrompt, kChunks };

  // Calls `visit(next)` for each scan after the byte. A chunk may either go on or have ended.
  template <typename Visit>
  void ForEachStep(Scan scan, uint8_t byte, Visit visit) const {
    if (kind == Source::kChunks) {
      Scan across = scan;
      across.source = scan.escape.IsOpen() ? 0 : source->Next(scan.source, Substrings::kSeam);
      if (across.source != 0 && Step(across, byte)) visit(across);
      if (scan.source == 0) return;
    }
    if (Step(scan, byte)) visit(scan);
  }
  // For one without chunks. It may leave the scan spoiled if it returns false.
  bool Step(Scan& scan, uint8_t byte) const;

  bool MayEnd(const Scan& scan) const { return Distance(scan) == 0; }
  bool HasMatch() const { return !source || source->CharactersAhead(0) >= low; }
  ByteSet FirstBytes(const Scan& scan) const;
  // No ending has fewer bytes.
  int32_t Distance(const Scan& scan) const;

  bool is_json = false;       // It is the content of a JSON string, with any escapes.
  int32_t low = 0, high = 0;  // In characters. A `high` of -1 is no bound.
  Source kind = Source::kNone;
  std::shared_ptr<const Substrings> source;
  std::shared_ptr<const Phrases> phrases;
  // Where the chunks and the phrases lie in the table's text.
  struct Span {
    int32_t offset = 0, length = 0;
  } chunk_text, phrase_text;

 private:
  bool Take(Scan& scan, uint8_t byte) const;
  bool HasCharacter(const Scan& scan, int32_t code = 0) const;
};

}  // namespace grammar_guard
