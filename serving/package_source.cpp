#include "serving/package_source.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

#include "serving/error.h"

namespace sceneops::serving {
namespace {

// The text that follows `mark`, or none.
std::string_view after(std::string_view text, std::string_view mark) {
  const size_t start = text.find(mark);
  return start == std::string_view::npos ? "" : text.substr(start + mark.size());
}

int64_t leading_number(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// By axis, the numbers in messages such as: unmatched dim value at 1, " << "expected: 7, "
std::map<int64_t, int64_t> expectations(std::string_view checks, std::string_view fault,
                                        std::string_view before_number) {
  std::map<int64_t, int64_t> numbers;
  for (auto rest = after(checks, fault); !rest.empty(); rest = after(rest, fault)) {
    numbers[leading_number(rest)] = leading_number(after(rest, before_number));
  }
  return numbers;
}

// Only the strides that are constant have a check. They belong to the innermost axes.
std::vector<int64_t> memory_order(int64_t rank, const std::map<int64_t, int64_t>& sizes,
                                  const std::map<int64_t, int64_t>& strides) {
  std::vector<int64_t> order(static_cast<size_t>(rank));
  std::iota(order.begin(), order.end(), 0);
  const auto stride = [&](int64_t axis) {
    return strides.contains(axis) ? strides.at(axis) : INT64_MAX;
  };
  std::ranges::stable_sort(order, std::greater(), stride);

  int64_t dense = 1;
  for (auto axis = order.rbegin(); axis != order.rend() && strides.contains(*axis); ++axis) {
    const int64_t size = sizes.contains(*axis) ? sizes.at(*axis) : INT64_MAX;
    if (size == 0) break;
    if (size != 1 && strides.at(*axis) != dense) {
      fail("it was compiled for an example with gaps or overlaps; export it with a dense one");
    }
    if (size != INT64_MAX) dense *= size;
  }
  return order;
}

Parameter read_checks(std::string_view checks, size_t index) {
  const auto sizes = expectations(checks, "unmatched dim value at ", "expected: ");
  const auto strides = expectations(checks, "unmatched stride value at ", "expected: ");
  Parameter parameter;
  for (const auto& [axis, least] : expectations(checks, "is too small at ", ">= ")) {
    parameter.limits[axis].least = least;
  }
  for (const auto& [axis, most] : expectations(checks, "is too large at ", "<= ")) {
    parameter.limits[axis].most = most;
  }
  const auto axes = [](const auto& map) { return map.empty() ? 0 : map.rbegin()->first + 1; };
  const int64_t rank = std::max({axes(sizes), axes(strides), axes(parameter.limits)});

  TensorForm form;
  const std::string_view dtype = after(checks, "_expected_dtype = aoti_torch_dtype_");
  form.dtype = parse_dtype(dtype.substr(0, dtype.find('(')));
  for (int64_t axis = 0; axis < rank; ++axis) {
    form.shape.push_back(sizes.contains(axis) ? std::to_string(sizes.at(axis)) : "?");
  }
  parameter.info = {c10::str("input ", index + 1), "Tensor", {form}};
  parameter.layout.order = memory_order(rank, sizes, strides);
  parameter.layout.guessed_axes = static_cast<size_t>(rank) - strides.size();
  parameter.layout.stays_on_host = !after(checks, "(cpu), ").empty();
  return parameter;
}

}  // namespace

std::vector<Parameter> read_input_checks(std::string_view source) {
  constexpr std::string_view kFunction = "static void check_input_";
  source = source.substr(0, source.find("_check_aoti_runtime_check_inputs_env"));
  std::vector<Parameter> parameters;
  for (auto rest = after(source, kFunction); !rest.empty(); rest = after(rest, kFunction)) {
    parameters.push_back(read_checks(rest.substr(0, rest.find(kFunction)), parameters.size()));
  }
  return parameters;
}

bool is_guarded(std::string_view source) {
  return !after(source, "namespace sceneops_guard").empty();
}

bool has_data_dependent_sizes(std::string_view source) {
  // Inductor declares each as u0, u1 and so on.
  for (const std::string_view declaration : {"auto u", "int64_t u"}) {
    for (auto rest = after(source, declaration); !rest.empty(); rest = after(rest, declaration)) {
      if (std::isdigit(static_cast<unsigned char>(rest.front())) != 0) return true;
    }
  }
  return false;
}

}  // namespace sceneops::serving
