// What find, insert and erase share on the host: from a query tensor to a kernel's Batch.

#pragma once

#include "ops/common/torch/launch.h"
#include "ops/common/torch/tensors.h"
#include "ops/hash/checks.h"
#include "ops/hash/kernels.h"

namespace sceneops::hash_ops {

// A query that is a view of the map's own keys is copied, since the kernel may write to those.
inline Query prepare_query(const ArgumentChecker& check, const at::Tensor& query,
                           const at::Tensor& keys, bool is_checked) {
  const bool may_raise =
      is_checked && query.scalar_type() != keys.scalar_type() && may_synchronize(keys.device());
  return {check, query.is_alias_of(keys) ? query.clone() : query, keys.scalar_type(), may_raise};
}

struct QueryResults {
  explicit QueryResults(const at::Tensor& query)
      : index(allocate({query.sym_size(0)}, at::kLong, query)),
        flag(allocate({query.sym_size(0)}, at::kBool, query)) {}

  Batch batch(const Query& query) const {
    return {address<const uint32_t>(query.rows), index.size(0), address<const bool>(query.fits),
            index.mutable_data_ptr<int64_t>(), flag.mutable_data_ptr<bool>()};
  }

  at::Tensor index;
  at::Tensor flag;
};

inline void announce_writes(std::initializer_list<const at::Tensor*> parts,
                            at::TensorList storage) {
  for (const at::Tensor* part : parts) announce_write(*part);
  for (const at::Tensor& rows : storage) announce_write(rows);
}

inline void copy_values(Direction direction, const Batch& batch, const at::Tensor& values,
                        const at::Tensor& storage) {
  if (batch.count == 0 || storage.numel() == 0) return;
  const auto row_bytes = static_cast<int64_t>(storage.nbytes()) / storage.size(0);
  const CopyRowsParams params{batch, address<void>(values), address<void>(storage), row_bytes,
                              direction};
  on_device(storage.device(), [&](auto device) { copy_rows(device, params); });
}

}  // namespace sceneops::hash_ops
