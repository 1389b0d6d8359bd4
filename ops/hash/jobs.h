// What kernels know of a call, without a torch header. Everything is contiguous.

#pragma once

#include "ops/hash/table.h"

namespace sceneops::hash_ops {

// A query, and a result for each of its rows.
struct Batch {
  const uint32_t* rows;
  int64_t count;
  // Null, or which keys survived their conversion. An insert has one value for all.
  const bool* fits;
  int64_t* index;
  bool* flag;

  SCENEOPS_INLINE bool is_usable(int64_t row) const { return fits == nullptr || fits[row]; }

  SCENEOPS_INLINE void answer(int64_t row, int found) const {
    index[row] = max(found, 0);
    flag[row] = found != kNoIndex;
  }
};

// A batch may not fit the capacity, or one of its keys the dtype.
enum class Outcome : uint8_t { kDone, kDoesNotFit, kCorrupt, kPending };

struct Insertion {
  Batch batch;
  bool* ok;
  bool is_checked;    // The host waits for the outcome; otherwise a failure is counted.
  bool raises_later;  // The caller asked for a check, but a CUDA graph is captured.
};

enum class Direction : uint8_t { kScatter, kGather };

// Copies between a batch's flagged rows of `values` and their indices in `storage`. A scatter of
// null values writes zeros, and a gather gives zeros for the other rows.
struct RowCopies {
  Batch batch;
  void* values;
  void* storage;
  int64_t row_bytes;
  Direction direction;
};

}  // namespace sceneops::hash_ops
