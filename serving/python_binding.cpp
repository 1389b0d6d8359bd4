// The operators behind Python's sceneops.Predictor. Through the dispatcher they need no Python
// header, and run without the interpreter's lock.

#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <bit>

#include "sceneops/predictor.h"
#include "serving/error.h"
#include "serving/json.h"
#include "serving/values.h"

namespace sceneops::serving {
namespace {

void delete_predictor(void* predictor) {
  delete static_cast<Predictor*>(predictor);
}

// A handle is an empty tensor that owns a Predictor.
const Predictor& predictor_of(const at::Tensor& handle) {
  const auto* predictor = handle.storage().data_ptr().cast_context<Predictor>(delete_predictor);
  TORCH_CHECK_VALUE(predictor != nullptr, "this tensor is not the handle of a Predictor");
  return *predictor;
}

// The path comes as bytes, since it need not be UTF-8.
at::Tensor open_predictor(std::string path, c10::Device device, std::string method,
                          bool results_on_host, int64_t max_graphs,
                          std::optional<int64_t> max_graph_bytes) {
  const PredictorOptions options{.device = device,
                                 .method = std::move(method),
                                 .results_on_host = results_on_host,
                                 .max_graphs = static_cast<size_t>(max_graphs),
                                 .max_graph_bytes = max_graph_bytes};
  try {
    auto* predictor = new Predictor(path, options);
    return at::for_blob(predictor, {0})
        .context(predictor, delete_predictor)
        .options(at::kByte)
        .make_tensor();
  } catch (const PredictorError& error) {
    C10_THROW_ERROR(ValueError, error.what());
  }
}

// python/sceneops/_predictor.py describes the encoding.
c10::IValue decode(const Json& json, at::TensorList tensors) {
  if (json.is_array()) {
    std::vector<c10::IValue> items;
    for (const Json& item : json) items.push_back(decode(item, tensors));
    return c10::ivalue::Tuple::create(std::move(items));
  }
  if (!json.is_object()) return primitive_value(json);
  if (json.contains("tensor")) return tensors.at(json.at("tensor").get<size_t>());
  if (json.contains("float")) return std::bit_cast<double>(json.at("float").get<int64_t>());
  c10::impl::GenericDict dict(c10::AnyType::get(), c10::AnyType::get());
  for (const Json& entry : json.at("dict")) {
    dict.insert(decode(entry.at(0), tensors), decode(entry.at(1), tensors));
  }
  return dict;
}

std::vector<at::Tensor> run_predictor(const at::Tensor& handle, at::TensorList tensors,
                                      std::string_view structure) {
  try {
    return predictor_of(handle).run(items_of(decode(Json::parse(structure), tensors)).vec());
  } catch (const InputError& error) {
    C10_THROW_ERROR(ValueError, error.what());
  }
}

Json encode(const std::vector<ValueInfo>& values) {
  Json list = Json::array();
  for (const ValueInfo& value : values) {
    Json forms = Json::array();
    for (const TensorForm& form : value.forms) {
      forms.push_back({{"dtype", dtype_name(form.dtype)},
                       {"shape", form.shape},
                       {"channels", form.channels},
                       {"range", form.range ? Json(*form.range) : Json()},
                       {"padding_axis", form.padding_axis ? Json(*form.padding_axis) : Json()}});
    }
    list.push_back({{"name", value.name}, {"type", value.type}, {"forms", forms}});
  }
  return list;
}

std::string describe_predictor(const at::Tensor& handle) {
  const Predictor& predictor = predictor_of(handle);
  const PredictorStatistics statistics = predictor.statistics();
  const Json description = {{"device", predictor.device().str()},
                            {"inputs", encode(predictor.inputs())},
                            {"outputs", encode(predictor.outputs())},
                            {"statistics",
                             {{"calls", statistics.calls},
                              {"replays", statistics.replays},
                              {"captures", statistics.captures},
                              {"graphs", statistics.graphs},
                              {"graph_bytes", statistics.graph_bytes},
                              {"has_state", statistics.has_state},
                              {"plain_because", statistics.plain_because}}}};
  return description.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

TORCH_LIBRARY(sceneops_serving, m) {
  m.def(
      "open(str path, Device device, str method, bool results_on_host, int max_graphs, "
      "int? max_graph_bytes) -> Tensor",
      open_predictor);
  m.def("run(Tensor handle, Tensor[] tensors, str structure) -> Tensor[]", run_predictor);
  m.def("describe(Tensor handle) -> str", describe_predictor);
}

}  // namespace
}  // namespace sceneops::serving
