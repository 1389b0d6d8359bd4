#pragma once

#include <map>
#include <string>

#include "hash.h"

namespace sceneops {

// Owns the state of a hash map, with the methods of the Python class. Any threads may share one.
// Keys on another device are moved to the map's. It can be moved but not copied; `to` gives an
// independent map.
class SCENEOPS_API ASHEngine {
 public:
  using Named = std::map<std::string, at::Tensor>;

  // With `grow`, insert_keys enlarges the map as needed, and indices stay.
  ASHEngine(int64_t dim, int64_t capacity, c10::Device device = c10::kCPU,
            at::ScalarType key_dtype = at::kInt, bool grow = false);
  // Shares these tensors, such as the buffers of a loaded model. `rows` are the (capacity, ...)
  // tensors that go with them, which then grow, move and are zeroed with their keys.
  explicit ASHEngine(HashState state, bool grow = false, std::vector<at::Tensor> rows = {});

  ASHEngine(ASHEngine&&) = default;
  ASHEngine& operator=(ASHEngine&&) = default;

  int64_t dim() const { return dim_; }
  int64_t capacity() const;
  c10::Device device() const { return keys_.device(); }
  HashState state() const { return {slots_, keys_, live_, heap_, meta_}; }

  void insert_keys(const at::Tensor& keys, bool check = true);
  // The same, with its results.
  HashInsertion assign(const at::Tensor& keys, bool check = true);
  // Never grows, since the caller owns the (capacity, ...) rows of `external_values`.
  void insert(const at::Tensor& keys, const Named& values, const Named& external_values,
              bool check = true);
  HashLookup find(const at::Tensor& keys) const;
  void erase(const at::Tensor& keys);
  void clear();

  // All that follow wait for the device.

  int64_t size() const;
  // The inserts that were not checked, and did not fit.
  int64_t failed_inserts() const;
  at::Tensor keys() const;
  HashItems items() const;
  void verify() const;

  // Indices become 0 to size - 1. Each key's row is copied from the old values to the new.
  void resize(int64_t capacity, const Named& old_external_values = {},
              const Named& new_external_values = {});
  // Raises the capacity to at least this. Indices stay.
  void reserve(int64_t capacity);
  // The present capacity if these keys fit it, and else at least twice as much.
  int64_t capacity_for(const at::Tensor& keys) const;
  ASHEngine to(c10::Device device) const;

  // The map's own five tensors, by the names of the Python class's buffers.
  Named state_dict() const;
  // A consistent snapshot, in torch-ash's checkpoint form.
  Named compact_state_dict() const;
  // Takes either form. It refuses an engine with `rows`, which the entries lack.
  void load_state_dict(const Named& entries);

 private:
  at::Tensor moved(const at::Tensor& keys) const { return keys.to(device()); }

  at::Tensor slots_;
  at::Tensor keys_;
  at::Tensor live_;
  at::Tensor heap_;
  at::Tensor meta_;
  std::vector<at::Tensor> rows_;
  int64_t dim_;
  bool grow_;
};

}  // namespace sceneops
