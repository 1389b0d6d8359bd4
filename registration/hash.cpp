// The hash family's schemas and dispatch entries. Saved models leave default arguments out, so a
// default here is part of the file format. Without the marks on mutated arguments, TorchScript
// would delete a call whose results are unused. It overlooks a mark on a list, so no operator
// writes to a list alone.

#include "ops/hash/hash.h"

#include <torch/library.h>

#include "ops/hash/operators.h"
#include "registration/devices.h"

namespace sceneops::hash_ops {
namespace {

template <c10::DeviceType kDevice>
void register_device(torch::Library& m) {
  using Device = Operators<kDevice>;
  m.impl("hash_find", &Device::find);
  m.impl("hash_insert_", &Device::insert);
  m.impl("hash_insert_values_", &Device::insert_values);
  m.impl("hash_erase_", &Device::erase);
  m.impl("hash_erase_values_", &Device::erase_values);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sceneops, m) {
  const std::string state =
      " -> (Tensor slots, Tensor keys, Tensor live, Tensor heap, Tensor meta)";
  const std::string inserting =
      "Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, Tensor heap, Tensor(e!) meta";
  const std::string erasing =
      "Tensor(a!) slots, Tensor(b!) keys, Tensor(c!) live, Tensor(d!) heap, Tensor(e!) meta";
  const std::vector<at::Tag> capturable{at::Tag::pt2_compliant_tag};
  // Inside a compiler's CUDA graph, these would skip their checks or could not wait.
  const std::vector<at::Tag> waiting{at::Tag::pt2_compliant_tag, at::Tag::cudagraph_unsafe};
  const auto define = [&](const std::vector<at::Tag>& tags, const auto&... parts) {
    m.def(torch::schema((std::string() + ... + parts).c_str()), tags);
  };

  define(capturable, "hash_create(int dim, int capacity, ScalarType dtype, Device device)", state);
  define(capturable,
         "hash_find(Tensor slots, Tensor keys, Tensor meta, Tensor query) "
         "-> (Tensor index, Tensor found)");
  define(waiting, "hash_insert_(", inserting,
         ", Tensor query, bool check=True) -> (Tensor index, Tensor is_new, Tensor ok)");
  define(waiting, "hash_insert_values_(", inserting,
         ", Tensor query, Tensor[] values, Tensor(f!)[] storage, bool check=True) "
         "-> (Tensor index, Tensor is_new, Tensor ok)");
  define(capturable, "hash_erase_(", erasing, ", Tensor query) -> (Tensor index, Tensor erased)");
  define(capturable, "hash_erase_values_(", erasing,
         ", Tensor query, Tensor(f!)[] storage) -> (Tensor index, Tensor erased)");
  define(capturable, "hash_clear_(", erasing, ") -> ()");
  define(waiting, "hash_items(Tensor keys, Tensor live) -> (Tensor keys, Tensor index)");
  define(waiting, "hash_counts(Tensor keys, Tensor meta) -> Tensor");
  define(waiting,
         "hash_capacity_for(Tensor slots, Tensor keys, Tensor meta, Tensor query) -> Tensor");
  define(waiting,
         "hash_resize(Tensor keys, Tensor live, Tensor heap, Tensor meta, int capacity, "
         "bool compact=True)",
         state);
  define(waiting,
         "hash_compact_values(Tensor keys, Tensor live, int capacity, Tensor[] storage, "
         "Tensor[] new_storage) -> Tensor[]");
  define(waiting,
         "hash_pack(Tensor keys, Tensor live, Tensor heap, Tensor meta) "
         "-> (Tensor heap, Tensor keys, Tensor indices, Tensor size)");
  define(waiting,
         "hash_unpack(Tensor heap, Tensor keys, Tensor indices, Tensor size, ScalarType dtype)",
         state);
  define(waiting,
         "hash_verify(Tensor slots, Tensor keys, Tensor live, Tensor heap, Tensor meta) -> Tensor");
  // For scripted containers. There a missing `grad` is an undefined tensor, which breaks the
  // optimiser as soon as any operator takes it.
  m.def("_has_gradient(Tensor tensor) -> bool",
        [](const at::Tensor& tensor) { return tensor.grad().defined(); });
}

SCENEOPS_REGISTER_DEVICES(register_device)

TORCH_LIBRARY_IMPL(sceneops, CompositeImplicitAutograd, m) {
  m.impl("hash_create", &whole_map::create);
  m.impl("hash_items", &whole_map::items);
}

TORCH_LIBRARY_IMPL(sceneops, CompositeExplicitAutograd, m) {
  m.impl("hash_clear_", &whole_map::clear);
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
  for (const char* name : {"hash_find", "hash_insert_", "hash_insert_values_", "hash_erase_",
                           "hash_erase_values_", "hash_capacity_for", "hash_compact_values"}) {
    m.impl(name, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace sceneops::hash_ops
