// The parts behind AOTInductor packages that need no compiled model.

#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <iostream>
#include <string>
#include <vector>

#include "serving/package_errors.h"
#include "serving/result_layout.h"
#include "serving/signature.h"
#include "test/cpp/error_of.h"

namespace sceneops::serving {
namespace {

TEST(ServingSignature, ChecksDtypeRankAndSizes) {
  const auto parameters = parse_signature("x float32 N0 N0 2;scale float32");
  const auto verdict = [&](const at::Tensor& x) {
    const std::vector<NamedTensor> inputs = {{"x.npy", x}, {"scale.npy", at::zeros({})}};
    return error_of([&] { check_signature(parameters, inputs); });
  };
  const std::string mismatch =
      "argument 'x': x.npy: the package was compiled for float32 (N0, N0, 2)";
  EXPECT_EQ(verdict(at::zeros({5, 5, 2})), "none");
  EXPECT_EQ(verdict(at::zeros({5, 4, 2})), mismatch + ", got float32 (5, 4, 2)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 3})), mismatch + ", got float32 (5, 5, 3)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 2, 0})), mismatch + ", got float32 (5, 5, 2, 0)");
  EXPECT_EQ(verdict(at::zeros({5, 5, 2}, at::kDouble)), mismatch + ", got float64 (5, 5, 2)");
}

TEST(ServingSignature, AnImageMayHaveEitherDtype) {
  const auto verdict = [](at::ScalarType dtype) {
    const std::vector<NamedTensor> inputs = {{"x.npy", at::zeros({2}, dtype)}};
    return error_of([&] { check_signature(parse_signature("x float32|uint8 2"), inputs); });
  };
  EXPECT_EQ(verdict(at::kFloat), "none");
  EXPECT_EQ(verdict(at::kByte), "none");
  EXPECT_EQ(
      verdict(at::kChar),
      "argument 'x': x.npy: the package was compiled for float32 or uint8 (2,), got int8 (2,)");
}

TEST(ServingSignature, NamesDtypesAsPythonDoes) {
  EXPECT_EQ(describe_tensor(at::zeros({2}, at::kBFloat16)), "bfloat16 (2,)");
  EXPECT_EQ(describe_tensor(at::zeros({}, at::kComplexFloat)), "complex64 ()");
}

// The layout of a dict of two tensors. `keys` is JSON within a JSON string, so it is escaped twice.
std::string dict_layout(const std::string& keys) {
  const std::string leaf = R"({"type": null, "context": null, "children_spec": []})";
  return R"([1, {"type": "builtins.dict", "context": ")" + keys + R"(", "children_spec": [)" +
         leaf + ", " + leaf + "]}]";
}

c10::IValue nest_two(const std::string& keys) {
  const std::vector<at::Tensor> tensors = {at::zeros({1}), at::zeros({2})};
  return nest_results(parse_result_layout(dict_layout(keys)), tensors);
}

TEST(ServingResultLayout, RestoresTheKeysOfADict) {
  const auto quoted = nest_two(R"([\"x\\\"]\\\\\", -8])").toGenericDict();
  EXPECT_EQ(quoted.at(R"(x"]\)").toTensor().numel(), 1);
  EXPECT_EQ(quoted.at(-8).toTensor().numel(), 2);
  const auto accented = nest_two(R"([\"caf\\u00e9\", null])").toGenericDict();
  EXPECT_EQ(accented.at("caf\xc3\xa9").toTensor().numel(), 1);
  EXPECT_EQ(accented.at("null").toTensor().numel(), 2);
}

TEST(ServingResultLayout, ItemsWithOtherKeysGoByPosition) {
  for (const std::string keys : {"[[1, 2], [3, 4]]", "[0.5, Infinity]"}) {
    EXPECT_EQ(nest_two(keys).toTupleRef().elements()[1].toTensor().numel(), 2);
  }
}

TEST(ServingResultLayout, RefusesACutOffText) {
  const std::string text = dict_layout("[1, 2]");
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_THROW(parse_result_layout(text.substr(0, size)), std::exception);
  }
}

TEST(ServingPackageErrors, AnOperatorsFailureCountsThoughNothingIsThrown) {
  const auto print = [] {
    std::cerr << "[E shim.cpp:1] Exception in aoti_torch: full\nframe #0\n";
  };
  EXPECT_EQ(error_of([&] { with_package_errors(print); }), "full");
}

TEST(ServingPackageErrors, OtherTextIsReturnedAndNotPrinted) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(with_package_errors([] { std::cerr << "a warning" << '\n'; }), "a warning\n");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(ServingPackageTarget, NamesTheGpuThatThePackageIsFor) {
  const PackageMetadata metadata = {{"AOTI_COMPUTE_CAPABILITY", "90"}};
  EXPECT_EQ(wrong_gpu_note(metadata, "CUDA driver error: no kernel image is available"),
            "; the package was compiled for sm_90, so export it again here");
  EXPECT_EQ(wrong_gpu_note(metadata, "CUDA driver error: out of memory"), "");
}

}  // namespace
}  // namespace sceneops::serving
