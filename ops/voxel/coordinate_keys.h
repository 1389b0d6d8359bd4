#pragma once

#include "ops/common/accessor.h"
#include "ops/common/sort_keys.h"

namespace sceneops::voxel_ops {

// Sort keys from coordinates that are given. A row with a negative entry is left out.
template <class T>
struct CoordinateKeys {
  struct Row {
    const T* values;
    int64_t columns;

    SCENEOPS_INLINE bool is_valid() const {
      T signs = 0;
      for (int64_t column = 0; column < columns; ++column) signs |= values[column];
      return signs >= 0;
    }

    SCENEOPS_INLINE uint64_t operator[](int64_t column) const { return values[column]; }
  };

  Matrix coors;
  const uint64_t* column_maxima;

  SCENEOPS_INLINE int64_t columns() const { return coors.columns; }
  SCENEOPS_INLINE uint64_t largest(int64_t column) const { return column_maxima[column]; }
  SCENEOPS_INLINE Row row(int point) const { return {coors.row<const T>(point), coors.columns}; }
};

}  // namespace sceneops::voxel_ops
