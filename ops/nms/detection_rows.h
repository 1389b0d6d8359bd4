// Fills nms_padded's results from the ids that were kept.

#pragma once

#include <cstdint>

#include "ops/nms/problem.h"

namespace sceneops::nms_ops {

// Moves floating-point values of any width unchanged.
struct ValueCopier {
  const void* source;
  void* target;
  int value_bytes;

  // A negative `from` stands for zero.
  SCENEOPS_INLINE void copy(int64_t from, int64_t to) const {
    if (value_bytes == 2) return copy_as<uint16_t>(from, to);
    return value_bytes == 4 ? copy_as<float>(from, to) : copy_as<double>(from, to);
  }

 private:
  template <class T>
  SCENEOPS_INLINE void copy_as(int64_t from, int64_t to) const {
    static_cast<T*>(target)[to] = from < 0 ? T{0} : static_cast<const T*>(source)[from];
  }
};

struct DetectionRows {
  Layout layout;
  int max_output;
  ValueCopier boxes;
  ValueCopier scores;
  int64_t* labels;
  int64_t* indices;  // Holds each image's kept ids until its rows are written.
  int64_t* counts;

  SCENEOPS_INLINE void write(int64_t image, int place) const {
    const int64_t row = image * max_output + place;
    const bool is_spare = place >= counts[image];
    const int id = is_spare ? 0 : static_cast<int>(indices[row]);
    for (int column = 0; column < 4; ++column) {
      boxes.copy(is_spare ? -1 : layout.box_index(image, id) * 4 + column, row * 4 + column);
    }
    scores.copy(is_spare ? -1 : image * layout.candidates() + id, row);
    labels[row] = is_spare ? -1 : id % layout.classes;
    indices[row] = is_spare ? -1 : id / layout.classes;
  }
};

}  // namespace sceneops::nms_ops
