// The hash map's kernel entry points. Shapes have been checked, but not the values of the map's
// tensors. Every tensor is contiguous.

#pragma once

#include "ops/common/device.h"
#include "ops/hash/table.h"

namespace sceneops::hash_ops {

// The keys of a query, and the two results for each: an index, and a flag that says whether the key
// was found, inserted or erased.
struct Batch {
  const uint32_t* rows;
  int64_t count;
  // Null, or whether each key fits the map's dtype. An insert has one value for the whole batch.
  const bool* fits;
  int64_t* index;
  bool* flag;

  SCENEOPS_INLINE bool is_usable(int64_t row) const { return fits == nullptr || fits[row]; }

  SCENEOPS_INLINE void set_result(int64_t row, int found) const {
    index[row] = max(found, 0);
    flag[row] = found != kNoIndex;
  }
};

void find(Cpu cpu, const Table& table, const Batch& batch);
void find(const Gpu& gpu, const Table& table, const Batch& batch);

void erase(Cpu cpu, const Table& table, const Batch& batch);
void erase(const Gpu& gpu, const Table& table, const Batch& batch);

struct InsertParams {
  Batch batch;
  bool* ok;
  bool is_checked;    // The host waits for the status; otherwise a failure is counted in `meta`.
  bool raises_later;  // The caller asked for a check, but a CUDA graph is being captured.
};

// kDoesNotFit: the batch exceeds the capacity, or one of its keys the dtype.
enum class InsertStatus : uint8_t { kDone, kDoesNotFit, kCorrupt, kPending };

// On CUDA, an insert that is not checked returns kDone at once.
InsertStatus insert(Cpu cpu, const Table& table, const InsertParams& params);
InsertStatus insert(const Gpu& gpu, const Table& table, const InsertParams& params);

enum class Direction : uint8_t { kScatter, kGather };

// Copies between a batch's flagged rows of `values` and their indices in `storage`. A scatter of
// null values writes zeros, and a gather gives zeros for the rows that are not flagged.
struct CopyRowsParams {
  Batch batch;
  void* values;
  void* storage;
  int64_t row_bytes;
  Direction direction;
};

void copy_rows(Cpu cpu, const CopyRowsParams& params);
void copy_rows(const Gpu& gpu, const CopyRowsParams& params);

}  // namespace sceneops::hash_ops
