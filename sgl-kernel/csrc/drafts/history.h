// One request's prompt and output, indexed to find where a text's ending has occurred before.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/small_vector.h"

namespace grammar_guard {

class History {
 public:
  // The longest ending that is compared.
  static constexpr size_t kContext = 32;

  struct Match {
    uint32_t end;     // Where the history goes on.
    uint32_t length;  // Of the ending that it shares with the text.
  };
  using Matches = SmallVector<Match, 64>;

  explicit History(std::string_view prompt);

  void Append(std::string_view bytes);
  // The latest few matches of short, of middling and of long endings. A value that is copied from
  // prose follows a quote here and a space there, so a match may have the length 1.
  void Find(std::string_view text, Matches& out) const;

  std::string_view text() const { return text_; }

 private:
  static constexpr std::array<size_t, 3> kEndings = {10, 4, 2};

  // The places that follow endings of one length. Those of one hash are linked, latest first.
  struct Index {
    std::vector<uint32_t> latest, earlier;
  };

  size_t Bucket(std::string_view ending) const;

  std::string text_;
  std::array<Index, kEndings.size()> indexes_;
};

}  // namespace grammar_guard
