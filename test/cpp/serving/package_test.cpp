// The parts behind AOTInductor packages that need no compiled model.

#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "serving/nesting.h"
#include "serving/package_source.h"
#include "serving/package_target.h"
#include "test/cpp/error_of.h"

namespace sceneops::serving {
namespace {

// The layout of a dict of two tensors. `keys` is JSON within a JSON string, so it is escaped twice.
std::string dict_layout(const std::string& keys) {
  const std::string leaf = R"({"type": null, "context": null, "children_spec": []})";
  return R"([1, {"type": "builtins.dict", "context": ")" + keys + R"(", "children_spec": [)" +
         leaf + ", " + leaf + "]}]";
}

c10::IValue nest_two(const std::string& keys) {
  const std::vector<at::Tensor> tensors = {at::zeros({1}), at::zeros({2})};
  return nest_results(parse_nesting(dict_layout(keys)), tensors);
}

TEST(ServingNesting, RestoresTheKeysOfADict) {
  const auto quoted = nest_two(R"([\"x\\\"]\\\\\", -8])").toGenericDict();
  EXPECT_EQ(quoted.at(R"(x"]\)").toTensor().numel(), 1);
  EXPECT_EQ(quoted.at(-8).toTensor().numel(), 2);
  const auto accented = nest_two(R"([\"caf\\u00e9\", null])").toGenericDict();
  EXPECT_EQ(accented.at("caf\xc3\xa9").toTensor().numel(), 1);
  EXPECT_EQ(accented.at("null").toTensor().numel(), 2);
}

TEST(ServingNesting, ItemsWithOtherKeysGoByPosition) {
  for (const std::string keys : {"[[1, 2], [3, 4]]", "[0.5, Infinity]"}) {
    EXPECT_EQ(nest_two(keys).toTupleRef().elements()[1].toTensor().numel(), 2);
  }
}

TEST(ServingNesting, RefusesACutOffText) {
  const std::string text = dict_layout("[1, 2]");
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_THROW(parse_nesting(text.substr(0, size)), std::exception);
  }
}

// The parts of Inductor's checks that say something, for an NHWC image of any batch and height.
constexpr std::string_view kChecks = R"text(
AOTI_NOINLINE static void check_input_0(
    int32_t arg0_1_expected_dtype = aoti_torch_dtype_float16();
    ss << "input_handles[0]: dim value is too small at 0, " << "expected it to be >= 2, "
    ss << "input_handles[0]: unmatched dim value at 1, " << "expected: 3, " << "but got: "
    ss << "input_handles[0]: dim value is too large at 2, " << "expected to be <= 64, "
    ss << "input_handles[0]: unmatched dim value at 3, " << "expected: 8, " << "but got: "
    ss << "input_handles[0]: unmatched stride value at 1, " << "expected: 1, " << "but got: "
    ss << "input_handles[0]: unmatched stride value at 2, " << "expected: 24, " << "but got: "
    ss << "input_handles[0]: unmatched stride value at 3, " << "expected: 3, " << "but got: "
    << "expected: " << arg0_1_expected_device_type << "1(cuda), "
AOTI_NOINLINE static void check_input_1(
    int32_t arg1_1_expected_dtype = aoti_torch_dtype_int64();
    << "expected: " << arg1_1_expected_device_type << "0(cpu), "
static bool _check_aoti_runtime_check_inputs_env() {
)text";

TEST(ServingPackageSource, GivesEachInputsFormAndLayout) {
  const std::vector<Parameter> inputs = read_input_checks(kChecks);
  ASSERT_EQ(inputs.size(), 2);
  EXPECT_EQ(inputs[0].layout.order, (std::vector<int64_t>{0, 2, 3, 1}));
  EXPECT_FALSE(inputs[0].layout.stays_on_host);
  EXPECT_TRUE(inputs[1].layout.stays_on_host);
  const auto verdict = [&](c10::IntArrayRef sizes) {
    KnownSizes known;
    return error_of([&] { match(inputs[0], at::zeros(sizes, at::kHalf), known); });
  };
  EXPECT_EQ(verdict({5, 3, 64, 8}), "none");
  EXPECT_EQ(verdict({5, 3, 64}),
            "argument 'input 1': expected float16 (?, 3, ?, 8), got float16 (5, 3, 64)");
  EXPECT_EQ(verdict({5, 3, 65, 8}),
            "argument 'input 1': expected a size of at most 64 along axis 2, "
            "got float16 (5, 3, 65, 8)");
}

TEST(ServingPackageSource, RefusesAnInputWhoseOrderMayBeTheExamples) {
  Parameter input;
  input.info = {"x", "Tensor", {{at::kFloat, {"?", "?", "?"}, "", {}, {}}}};
  input.layout.order = {0, 1, 2};
  input.layout.guessed_axes = 2;
  const auto verdict = [&](const at::Tensor& x) {
    KnownSizes known;
    return error_of([&] { match(input, x, known); });
  };
  EXPECT_EQ(verdict(at::zeros({3, 4, 5}).transpose(1, 2)), "none");
  EXPECT_NE(verdict(at::zeros({3, 4, 5}).transpose(0, 1)).find("transposed"), std::string::npos);
}

TEST(ServingPackageSource, RefusesStridesWithGaps) {
  std::string checks(kChecks);
  checks.replace(checks.find("24"), 2, "32");
  EXPECT_NE(error_of([&] { read_input_checks(checks); }).find("gaps"), std::string::npos);
}

TEST(ServingPackageSource, ShowsSizesThatDependOnTheData) {
  EXPECT_TRUE(has_data_dependent_sizes("auto u0 = buf0.sizes()[0];"));
  EXPECT_FALSE(has_data_dependent_sizes("auto unused = 1; int64_t s0 = 2;"));
}

TEST(ServingPackageTarget, NamesTheGpuThatThePackageIsFor) {
  const PackageMetadata metadata = {{"AOTI_COMPUTE_CAPABILITY", "90"}};
  EXPECT_EQ(wrong_gpu_note(metadata, "CUDA driver error: no kernel image is available"),
            "; the package was compiled for sm_90, so export it again here");
  EXPECT_EQ(wrong_gpu_note(metadata, "CUDA driver error: out of memory"), "");
}

}  // namespace
}  // namespace sceneops::serving
