#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace grammar_guard {

// A vector of plain values that allocates only past `kInline` of them.
template <typename T, size_t kInline = 16>
class SmallVector {
 public:
  SmallVector() {}
  SmallVector(const SmallVector&) = delete;
  SmallVector& operator=(const SmallVector&) = delete;

  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t index) const { return data_[index]; }

  void Add(T value) {
    if (size_ == capacity_) Grow();
    data_[size_++] = value;
  }
  T Pop() { return data_[--size_]; }
  void Truncate(size_t size) { size_ = size; }

  void SortAndDropRepeats() {
    if (size_ < 2) return;
    std::sort(begin(), end());
    size_ = std::unique(begin(), end()) - begin();
  }

 private:
  void Grow() {
    std::unique_ptr<T[]> larger(new T[capacity_ *= 2]);
    std::copy(begin(), end(), larger.get());
    data_ = (heap_ = std::move(larger)).get();
  }

  T inline_[kInline];
  T* data_ = inline_;
  size_t size_ = 0, capacity_ = kInline;
  std::unique_ptr<T[]> heap_;
};

}  // namespace grammar_guard
