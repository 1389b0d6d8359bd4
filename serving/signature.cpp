#include "serving/signature.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "serving/error.h"
#include "serving/json.h"
#include "serving/values.h"

namespace sceneops::serving {
namespace {

constexpr int kRecordFormat = 1;

TensorForm parse_form(const Json& json) {
  TensorForm form;
  form.dtype = parse_dtype(json.at("dtype").get<std::string>());
  for (const Json& size : json.at("shape")) {
    form.shape.push_back(size.is_string() ? size.get<std::string>() : size.dump());
  }
  form.channels = json.value("channels", "");
  if (json.contains("range")) form.range = json.at("range").get<std::pair<double, double>>();
  if (json.contains("padding_axis")) {
    form.padding_axis = c10::maybe_wrap_dim(json.at("padding_axis").get<int64_t>(),
                                            std::ssize(form.shape), /*wrap_scalar=*/false);
  }
  return form;
}

Parameter parse_parameter(const Json& json) {
  Parameter parameter;
  parameter.info = {json.at("name").get<std::string>(), "Tensor", {}};
  if (json.contains("value")) {
    parameter.constant = primitive_value(json.at("value"));
    parameter.info.type = parameter.constant->type()->annotation_str();
  }
  for (const Json& form : json.value("forms", Json::array())) {
    parameter.info.forms.push_back(parse_form(form));
    parameter.layout.stays_on_host = form.value("device", "") == "cpu";
  }
  return parameter;
}

bool is_number(const std::string& size) {
  return !size.empty() && std::isdigit(static_cast<unsigned char>(size.front())) != 0;
}

bool fits(const TensorForm& form, const at::Tensor& tensor, KnownSizes& known) {
  if (form.dtype != tensor.scalar_type() || form.shape.size() != tensor.sizes().size()) {
    return false;
  }
  KnownSizes updated = known;
  for (size_t axis = 0; axis < form.shape.size(); ++axis) {
    const std::string& size = form.shape[axis];
    const int64_t actual = tensor.sizes()[axis];
    if (size == "?") continue;
    if (actual !=
        (is_number(size) ? std::stoll(size) : updated.try_emplace(size, actual).first->second)) {
      return false;
    }
  }
  known = std::move(updated);
  return true;
}

void check_limits(const Parameter& parameter, const at::Tensor& tensor) {
  for (const auto& [axis, limits] : parameter.limits) {
    const int64_t size = tensor.size(axis);
    if (size < limits.least || size > limits.most) {
      fail<InputError>("argument '", parameter.info.name, "': expected a size of ",
                       size < limits.least ? "at least " : "at most ",
                       std::clamp(size, limits.least, limits.most), " along axis ", axis, ", got ",
                       describe_tensor(tensor));
    }
  }
}

// An input that differs from the layout only in the guessed axes may well be laid out as the
// example was. Then the guess is wrong, and so would the result be.
void check_guess(const Parameter& parameter, const at::Tensor& tensor) {
  const Layout& layout = parameter.layout;
  if (layout.guessed_axes < 2 || !tensor.is_non_overlapping_and_dense()) return;
  const at::Tensor ordered = tensor.permute(layout.order);
  if (ordered.is_contiguous()) return;
  at::Tensor inner = ordered;
  for (size_t i = 0; i < layout.guessed_axes; ++i) inner = inner.select(0, 0);
  if (inner.is_contiguous()) {
    fail<InputError>("argument '", parameter.info.name,
                     "': its outer axes are transposed, and the package does not say whether its "
                     "example's were; if not, make it contiguous, and otherwise export it with "
                     "sceneops.export.save_package");
  }
}

}  // namespace

Signature parse_record(std::string_view text) {
  const Json record = Json::parse(text);
  if (record.at("format").get<int>() > kRecordFormat) {
    fail("it was saved by a later release of sceneops");
  }
  Signature signature;
  for (const Json& input : record.value("inputs", Json::array())) {
    signature.inputs.push_back(parse_parameter(input));
  }
  for (const Json& output : record.value("outputs", Json::array())) {
    signature.outputs.push_back(parse_parameter(output).info);
  }
  if (const Json state = record.value("has_state", Json()); state.is_boolean()) {
    signature.has_state = state.get<bool>();
  }
  return signature;
}

Signature parse_inputs_text(std::string_view text) {
  Signature signature;
  std::istringstream entries{std::string(text)};
  for (std::string entry; std::getline(entries, entry, ';');) {
    std::istringstream words(entry);
    std::string name;
    std::string dtype;
    words >> name >> dtype;
    TensorForm form;
    form.dtype = parse_dtype(dtype);
    for (std::string size; words >> size;) form.shape.push_back(size);
    signature.inputs.emplace_back().info = {name, "Tensor", {form}};
  }
  return signature;
}

c10::ScalarType parse_dtype(std::string_view name) {
  const auto& dtypes = c10::getStringToDtypeMap();
  const auto dtype = dtypes.find(std::string(name));
  if (dtype == dtypes.end()) fail("it names the unknown dtype ", name);
  return dtype->second;
}

Layout match(const Parameter& parameter, const at::Tensor& tensor, KnownSizes& known) {
  const std::vector<TensorForm>& forms = parameter.info.forms;
  Layout layout = parameter.layout;
  for (const TensorForm& form : forms) {
    if (fits(form, tensor, known)) {
      check_limits(parameter, tensor);
      check_guess(parameter, tensor);
      layout.padding_axis = form.padding_axis;
      return layout;
    }
  }
  if (forms.empty()) return layout;
  fail<InputError>("argument '", parameter.info.name, "': expected ", describe_forms(forms, known),
                   ", got ", describe_tensor(tensor));
}

std::string describe_forms(const std::vector<TensorForm>& forms, const KnownSizes& known) {
  std::string text;
  for (size_t i = 0; i < forms.size(); ++i) {
    text += dtype_name(forms[i].dtype);
    const bool is_last = i + 1 == forms.size();
    if (is_last || forms[i + 1].shape != forms[i].shape) {
      std::vector<std::string> sizes = forms[i].shape;
      for (std::string& size : sizes) {
        if (known.contains(size)) size += c10::str("=", known.at(size));
      }
      text += " " + format_shape(sizes);
    }
    if (!is_last) text += " or ";
  }
  return text;
}

}  // namespace sceneops::serving
