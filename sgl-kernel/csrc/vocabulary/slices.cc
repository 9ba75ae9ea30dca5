#include "vocabulary/slices.h"

#include <algorithm>

#include "base/limits.h"

namespace grammar_guard {
namespace {

Alphabet AlphabetOf(int number, std::vector<std::vector<ByteSet>> spellings) {
  Alphabet alphabet{number, std::move(spellings), {}};
  for (const auto& spelling : alphabet.spellings) alphabet.first |= spelling.front();
  return alphabet;
}

// Each holds those before it. The last leaves out the blocks that have spaces or line separators
// in them, which `.` and `\S` refuse.
const std::array<Alphabet, 3>& Alphabets() {
  static const auto alphabets = [] {
    const auto range = ByteSet::Range;
    const ByteSet lower = range('a', 'z'), letters = lower | range('A', 'Z');
    const ByteSet any = range(0x80, 0xBF);
    return std::array{AlphabetOf(0, {{lower}}), AlphabetOf(1, {{letters}}),
                      AlphabetOf(2, {{letters},
                                     {range(0xC3, 0xDF), any},
                                     {range(0xE0, 0xE0), range(0xA0, 0xBF), any},
                                     {range(0xE1, 0xE1), range(0x9B, 0xBF), any},
                                     {range(0xE3, 0xE3), range(0x81, 0xBF), any},
                                     {range(0xE4, 0xEC), any, any},
                                     {range(0xED, 0xED), range(0x80, 0x9F), any}})};
  }();
  return alphabets;
}

// The characters in the body, or 0 if it has one from outside the alphabet.
int LengthIn(const Alphabet& alphabet, std::string_view body) {
  int length = 0;
  for (; !body.empty(); ++length) {
    const auto spells = [&](const std::vector<ByteSet>& places) {
      return places.size() <= body.size() &&
             std::equal(places.begin(), places.end(), body.begin(),
                        [](const ByteSet& place, uint8_t byte) { return place.Has(byte); });
    };
    const auto found = std::find_if(alphabet.spellings.begin(), alphabet.spellings.end(), spells);
    if (found == alphabet.spellings.end()) return 0;
    body.remove_prefix(found->size());
  }
  return length;
}

}  // namespace

Slices::Slices(const std::vector<Trie::Entry>& entries, int32_t words) {
  // Half of all words begin with a space, so each alphabet has a slice for those alone.
  slices.resize(2 * Alphabets().size());
  std::vector<std::vector<Trie::Entry>> sliced(slices.size());
  std::vector<Trie::Entry> rest;
  for (const Trie::Entry& entry : entries) {
    const uint8_t byte = entry.bytes.front();
    const int head = byte < 0x80 ? byte : Slice::kNoHead;
    const std::string_view body = entry.bytes.substr(head != Slice::kNoHead);
    size_t alphabet = 0;
    int length = 0;
    while (alphabet < Alphabets().size() && !(length = LengthIn(Alphabets()[alphabet], body))) {
      ++alphabet;
    }
    if (length == 0 || length > limits::kSliceLength) {
      rest.push_back(entry);
      continue;
    }
    const size_t index = 2 * alphabet + (head == ' ');
    std::vector<Slice::Head>& heads = slices[index].heads;
    if (heads.empty() || heads.back().byte != head) heads.push_back({head, {}});
    heads.back().members.push_back({entry.token, length});
    sliced[index].push_back(entry);
  }
  others = Trie(std::move(rest));
  flat_others = Flatten(others);
  for (size_t index = 0; index < slices.size(); ++index) {
    Slice& slice = slices[index];
    slice.alphabet = &Alphabets()[index / 2];
    slice.trie = Trie(std::move(sliced[index]));
    slice.flat = Flatten(slice.trie);
    int32_t next = 0;
    for (Slice::Head& head : slice.heads) {  // The one for no head comes last.
      head.begin = next;
      head.end = next = head.byte == Slice::kNoHead ? slice.flat.size() : slice.flat[next].end;
    }
    slice.up_to.assign(limits::kSliceLength + 1, std::vector<uint32_t>(words));
    for (const Slice::Head& head : slice.heads) {
      for (const auto [token, length] : head.members) {
        slice.up_to[length][token >> 5] |= 1u << (token & 31);
      }
    }
    for (int length = 1; length <= limits::kSliceLength; ++length) {
      for (int32_t w = 0; w < words; ++w) slice.up_to[length][w] |= slice.up_to[length - 1][w];
    }
  }
}

}  // namespace grammar_guard
