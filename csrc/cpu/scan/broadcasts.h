// This file copies parts of a broadcast array as if the array had its full shape. Each function may
// write up to one vector past the end of its destination.
#pragma once

#include "cpu/lanes.h"
#include "cpu/scan/format.h"

namespace jaxgpu::cpu::scan {

template <class T>
void splat(const char* from, i64 count, i64 copies, char* to) {
  for (i64 i = 0; i < count; ++i) {
    const Lanes<T> lanes(reinterpret_cast<const T*>(from)[i]);
    T* row = reinterpret_cast<T*>(to) + i * copies;
    for (i64 done = 0; done < copies; done += Lanes<T>::kCount) lanes.store(row + done);
  }
}

// Writes `copies` copies of a range of bytes, one after another.
inline void repeat_all(const char* from, i64 bytes, i64 copies, char* to) {
  memcpy(to, from, size_t(bytes));
  for (i64 done = 1; done < copies; done *= 2) {
    memcpy(to + done * bytes, to, size_t(smaller(done, copies - done) * bytes));
  }
}

// Writes `copies` copies of each of `count` elements, which are `bytes` bytes wide.
inline void repeat_each(const char* from, i64 count, i64 bytes, i64 copies, char* to) {
  switch (bytes) {
    case 1: return splat<u8>(from, count, copies, to);
    case 2: return splat<u16>(from, count, copies, to);
    case 4: return splat<u32>(from, count, copies, to);
    case 8: return splat<u64>(from, count, copies, to);
  }
  for (i64 i = 0; i < count; ++i) {
    for (i64 j = 0; j < copies; ++j) memcpy(to + (i * copies + j) * 16, from + i * 16, 16);
  }
}

// A BroadcastIndex maps the flat indices of the full array to the elements that are stored.
struct BroadcastIndex {
  const Dimension* dimensions;
  i64 rank;

  // Returns the stored position, in elements, of the element at `index` in the full array.
  i64 offset(i64 index) const {
    i64 sum = 0;
    for (i64 i = 0; i < rank - 1; index /= dimensions[i++].size) {
      sum += index % dimensions[i].size * dimensions[i].stride;
    }
    return sum + index * dimensions[rank - 1].stride;
  }

  // Copies `count` elements of the full array from `index` on, one rectangle of its two fastest
  // dimensions at a time.
  void expand(const char* data, i64 bytes, i64 index, i64 count, char* to) const {
    const i64 row = dimensions[0].size, rows = rank > 1 ? dimensions[1].size : 1;
    for (const i64 end = index + count; index < end;) {
      const i64 width = smaller(row - index % row, end - index);
      const i64 height = width < row ? 1 : smaller(rows - index / row % rows, (end - index) / row);
      const char* from = data + offset(index) * bytes;
      if (dimensions[0].stride == 0) {
        repeat_each(from, height, bytes, width, to);
      } else {
        repeat_all(from, width * bytes, height, to);
      }
      index += width * height;
      to += width * height * bytes;
    }
  }
};

}  // namespace jaxgpu::cpu::scan
