// The hash family's schemas and dispatch entries. Saved models leave default arguments out, so a
// default here is part of the file format. Without the marks on mutated arguments, TorchScript
// would delete a call whose results are unused. It overlooks a mark on a list, so no operator
// writes to a list alone.

#include "ops/hash/hash.h"

#include <torch/library.h>

#include "ops/hash/embedding.h"
#include "ops/hash/growth.h"
#include "ops/hash/operators.h"
#include "registration/devices.h"
#include "registration/schemas.h"

namespace sceneops::hash_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  using Device = Operators<kDevice>;
  m.impl("hash_find", &Device::find);
  m.impl("hash_lookup", &Device::lookup);
  m.impl("hash_insert_", &Device::insert);
  m.impl("hash_insert_values_", &Device::insert_values);
  m.impl("hash_erase_", &Device::erase);
  m.impl("hash_erase_values_", &Device::erase_values);
}

const std::vector<at::Tag> kResizing{at::Tag::cudagraph_unsafe};

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string state =
      " -> (Tensor slots, Tensor keys, Tensor live, Tensor heap, Tensor meta)";
  const std::string inserting =
      "Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, Tensor heap, Tensor(e!) meta";
  const std::string erasing =
      "Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, Tensor(d!) heap, Tensor(e!) meta";

  m.def(joined_schema("hash_create(int dim, int capacity, ScalarType dtype, Device device)", state),
        kCompilable);
  m.def(
      "hash_find(Tensor slots, Tensor keys, Tensor meta, Tensor query) "
      "-> (Tensor index, Tensor found)",
      kCompilable);
  m.def(
      joined_schema("hash_insert_(", inserting,
                    ", Tensor query, bool check=True) -> (Tensor index, Tensor is_new, Tensor ok)"),
      kSynchronizing);
  m.def(joined_schema("hash_insert_values_(", inserting,
                      ", Tensor query, Tensor[] values, Tensor(f!)[] storage, bool check=True) "
                      "-> (Tensor index, Tensor is_new, Tensor ok)"),
        kSynchronizing);
  m.def(joined_schema("hash_erase_(", erasing, ", Tensor query) -> (Tensor index, Tensor erased)"),
        kCompilable);
  m.def(joined_schema("hash_erase_values_(", erasing,
                      ", Tensor query, Tensor(f!)[] storage) -> (Tensor index, Tensor erased)"),
        kCompilable);
  m.def(joined_schema("hash_clear_(", erasing, ") -> ()"), kCompilable);
  m.def(joined_schema("hash_clear_values_(", erasing, ", Tensor(f!)[] storage) -> ()"),
        kCompilable);
  m.def(
      "hash_lookup(Tensor slots, Tensor keys, Tensor meta, Tensor query, Tensor[] storage) "
      "-> (Tensor index, Tensor found, Tensor[] values)",
      kCompilable);
  m.def(
      "hash_embedding(Tensor weight, Tensor slots, Tensor keys, Tensor meta, Tensor query) -> "
      "Tensor",
      kCompilable);
  m.def(
      "_hash_embedding_backward(Tensor grad, Tensor index, Tensor found, Tensor weight) -> Tensor",
      kCompilable);
  m.def("hash_copy(Tensor keys, Tensor[] tensors) -> Tensor[]", kCompilable);
  // These change their arguments' shapes. Each has a result, or compilers would assume a fake
  // kernel that does nothing.
  m.def(joined_schema("hash_insert_growing_(", erasing,
                      ", Tensor query, Tensor[] values, Tensor(f!)[] storage, float deviation=0.0, "
                      "bool check=True) -> (Tensor index, Tensor is_new, Tensor ok)"),
        kResizing);
  m.def(joined_schema("hash_reserve_(", erasing,
                      ", int capacity, Tensor(f!)[] storage, float deviation=0.0) -> Tensor"),
        kResizing);
  m.def(joined_schema("hash_resize_(", erasing,
                      ", int capacity, Tensor(f!)[] storage, Tensor[] old_values, "
                      "Tensor(g!)[] new_values, float deviation=0.0) -> Tensor"),
        kResizing);
  m.def(
      joined_schema("hash_assign_(", erasing, ", Tensor(f!)[] storage, Tensor[] source) -> Tensor"),
      kResizing);
  m.def(
      "hash_entries(Tensor keys, Tensor live, Tensor[] storage) "
      "-> (Tensor keys, Tensor index, Tensor[] values)",
      kSynchronizing);
  m.def("hash_items(Tensor keys, Tensor live) -> (Tensor keys, Tensor index)", kSynchronizing);
  m.def("hash_counts(Tensor keys, Tensor meta) -> Tensor", kSynchronizing);
  m.def("hash_capacity_for(Tensor slots, Tensor keys, Tensor meta, Tensor query) -> Tensor",
        kSynchronizing);
  m.def(
      joined_schema("hash_resize(Tensor keys, Tensor live, Tensor heap, Tensor meta, int capacity, "
                    "bool compact=True)",
                    state),
      kSynchronizing);
  m.def(
      "hash_compact_values(Tensor keys, Tensor live, int capacity, Tensor[] storage, "
      "Tensor[] new_storage) -> Tensor[]",
      kSynchronizing);
  m.def(
      "hash_pack(Tensor keys, Tensor live, Tensor heap, Tensor meta) "
      "-> (Tensor heap, Tensor keys, Tensor indices, Tensor size)",
      kSynchronizing);
  m.def(joined_schema(
            "hash_unpack(Tensor heap, Tensor keys, Tensor indices, Tensor size, ScalarType dtype)",
            state),
        kSynchronizing);
  m.def("hash_verify(Tensor slots, Tensor keys, Tensor live, Tensor heap, Tensor meta) -> Tensor",
        kSynchronizing);
  // For the hooks around an optimizer's step.
  m.def("_optimizer_parameters() -> int[]", &Guard::covered);
  m.def("_optimizer_step_begins(Tensor parameter, Tensor[] state) -> Tensor", &step_begins);
  m.def("_optimizer_attach(Tensor rows, Tensor[] state) -> ()", &attach_optimizer_state);
  // Containers that were scripted with 0.1.0 call this.
  m.def("_has_gradient(Tensor tensor) -> bool",
        [](const at::Tensor& tensor) { return tensor.grad().defined(); });
}

SCENEOPS_REGISTER_DEVICES(register_device)

TORCH_LIBRARY_IMPL(sceneops, CompositeImplicitAutograd, m) {
  m.impl("hash_create", &whole_map::create);
  m.impl("hash_items", &whole_map::items);
  m.impl("hash_entries", &whole_map::entries);
  m.impl("hash_embedding", &embedding);
}

TORCH_LIBRARY_IMPL(sceneops, CompositeExplicitAutograd, m) {
  m.impl("hash_clear_", &whole_map::clear);
  m.impl("hash_clear_values_", &whole_map::clear_values);
  m.impl("_hash_embedding_backward", &embedding_backward);
  m.impl("hash_copy", &whole_map::copy);
  m.impl("hash_insert_growing_", &growth::insert);
  m.impl("hash_reserve_", &growth::reserve);
  m.impl("hash_resize_", &growth::resize);
  m.impl("hash_assign_", &growth::assign);
  m.impl("hash_counts", &whole_map::counts);
  m.impl("hash_capacity_for", &whole_map::capacity_for);
  m.impl("hash_resize", &whole_map::resize);
  m.impl("hash_compact_values", &whole_map::compact_values);
  m.impl("hash_pack", &whole_map::pack);
  m.impl("hash_unpack", &whole_map::unpack);
  m.impl("hash_verify", &whole_map::verify);
}

TORCH_LIBRARY_IMPL(sceneops, Autograd, m) {
  // Keys and indices have no derivative, and stored values are copied without one.
  skip_autograd(m, {"hash_find", "hash_insert_", "hash_insert_values_", "hash_erase_",
                    "hash_erase_values_", "hash_capacity_for", "hash_compact_values",
                    "hash_clear_values_", "_hash_embedding_backward", "hash_lookup", "hash_copy",
                    "hash_insert_growing_", "hash_reserve_", "hash_resize_", "hash_assign_"});
}

}  // namespace sceneops::hash_ops
