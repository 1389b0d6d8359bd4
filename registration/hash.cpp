// Without the marks on mutated arguments, TorchScript would delete a call whose results are unused.
// It overlooks a mark on a list, so no operator writes to a list alone.

#include "ops/hash/hash.h"

#include "ops/hash/training.h"
#include "registration/define.h"

namespace sceneops {

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string state = "(Tensor slots, Tensor keys, Tensor live, Tensor heap, Tensor meta)";
  const std::string insertion = "(Tensor index, Tensor is_new, Tensor ok)";
  const std::string inserting =
      "(Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, Tensor heap, Tensor(e!) meta";
  const std::string mutating =
      "(Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, Tensor(d!) heap, Tensor(e!) meta";

  define<hash_find>(m,
                    "hash_find(Tensor slots, Tensor keys, Tensor meta, Tensor query) "
                    "-> (Tensor index, Tensor found)");
  define<hash_lookup>(
      m,
      "hash_lookup(Tensor slots, Tensor keys, Tensor meta, Tensor query, Tensor[] storage) "
      "-> (Tensor index, Tensor found, Tensor[] values)");
  define<hash_embedding>(
      m,
      "hash_embedding(Tensor weight, Tensor slots, Tensor keys, Tensor meta, Tensor query) "
      "-> Tensor");
  define<_hash_embedding_backward>(
      m,
      "_hash_embedding_backward(Tensor grad, Tensor index, Tensor found, Tensor weight) -> Tensor");

  define<hash_insert_>(
      m, "hash_insert_" + inserting + ", Tensor query, bool check=True) -> " + insertion,
      kSynchronizing);
  define<hash_insert_values_>(
      m,
      "hash_insert_values_" + inserting +
          ", Tensor query, Tensor[] values, Tensor(f!)[] storage, bool check=True) -> " + insertion,
      kSynchronizing);
  define<hash_erase_>(
      m, "hash_erase_" + mutating + ", Tensor query) -> (Tensor index, Tensor erased)");
  define<hash_erase_values_>(
      m, "hash_erase_values_" + mutating +
             ", Tensor query, Tensor(f!)[] storage) -> (Tensor index, Tensor erased)");
  define<hash_clear_>(m, "hash_clear_" + mutating + ") -> ()");
  define<hash_clear_values_>(m, "hash_clear_values_" + mutating + ", Tensor(f!)[] storage) -> ()");

  define<hash_capacity_for>(
      m, "hash_capacity_for(Tensor slots, Tensor keys, Tensor meta, Tensor query) -> Tensor",
      kSynchronizing);
  // These four change their arguments' shapes. Each has a result, or compilers would assume a fake
  // kernel that does nothing.
  const Tags resizing{at::Tag::cudagraph_unsafe};
  define<hash_insert_growing_>(
      m,
      "hash_insert_growing_" + mutating +
          ", Tensor query, Tensor[] values, Tensor(f!)[] storage, float deviation=0.0, "
          "bool check=True) -> " +
          insertion,
      resizing);
  define<hash_reserve_>(m,
                        "hash_reserve_" + mutating +
                            ", int capacity, Tensor(f!)[] storage, float deviation=0.0) -> Tensor",
                        resizing);
  define<hash_resize_>(m,
                       "hash_resize_" + mutating +
                           ", int capacity, Tensor(f!)[] storage, Tensor[] old_values, "
                           "Tensor(g!)[] new_values, float deviation=0.0) -> Tensor",
                       resizing);
  define<hash_assign_>(
      m, "hash_assign_" + mutating + ", Tensor(f!)[] storage, Tensor[] source) -> Tensor",
      resizing);

  define<hash_create>(
      m, "hash_create(int dim, int capacity, ScalarType dtype, Device device) -> " + state);
  define<hash_items>(m, "hash_items(Tensor keys, Tensor live) -> (Tensor keys, Tensor index)",
                     kSynchronizing);
  define<hash_entries>(m,
                       "hash_entries(Tensor keys, Tensor live, Tensor[] storage) "
                       "-> (Tensor keys, Tensor index, Tensor[] values)",
                       kSynchronizing);
  define<hash_copy>(m, "hash_copy(Tensor keys, Tensor[] tensors) -> Tensor[]");
  define<hash_counts>(m, "hash_counts(Tensor keys, Tensor meta) -> Tensor", kSynchronizing);
  define<hash_resize>(
      m,
      "hash_resize(Tensor keys, Tensor live, Tensor heap, Tensor meta, int capacity, "
      "bool compact=True) -> " +
          state,
      kSynchronizing);
  define<hash_compact_values>(
      m,
      "hash_compact_values(Tensor keys, Tensor live, int capacity, Tensor[] storage, "
      "Tensor[] new_storage) -> Tensor[]",
      kSynchronizing);

  define<hash_pack>(m,
                    "hash_pack(Tensor keys, Tensor live, Tensor heap, Tensor meta) "
                    "-> (Tensor heap, Tensor keys, Tensor indices, Tensor size)",
                    kSynchronizing);
  define<hash_unpack>(
      m,
      "hash_unpack(Tensor heap, Tensor keys, Tensor indices, Tensor size, ScalarType dtype) -> " +
          state,
      kSynchronizing);
  define<hash_verify>(m, "hash_verify" + state + " -> Tensor", kSynchronizing);

  // For the hooks around an optimizer's step.
  m.def("_optimizer_parameters() -> int[]", &hash_ops::Guard::parameters);
  m.def("_optimizer_step_begins(Tensor parameter, Tensor[] state) -> Tensor",
        &hash_ops::step_begins);
  m.def("_optimizer_attach(Tensor rows, Tensor[] state) -> ()", &hash_ops::attach_optimizer_state);
  // Containers that were scripted with 0.1.0 call this.
  m.def("_has_gradient(Tensor tensor) -> bool",
        [](const at::Tensor& tensor) { return tensor.grad().defined(); });
}

}  // namespace sceneops
